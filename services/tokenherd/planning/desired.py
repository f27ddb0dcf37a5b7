"""The interface of a source: it turns an owner into a desired state, and an outcome into a status."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from msgspec import Struct

from tokenherd.model.api import selectors
from tokenherd.model.api.cluster_labels import EVERY_CLUSTER, ClusterLabels, ClusterSelection
from tokenherd.model.api.managedtoken import LiveToken
from tokenherd.model.api.selectors import Selector
from tokenherd.model.bus import digest
from tokenherd.model.events.reasons import Problem, Reason
from tokenherd.model.events.types import Author, Grant
from tokenherd.model.kinds import NAMESPACE, Kind
from tokenherd.model.marks import Adoption
from tokenherd.model.objects import Endpoint, Json, Snapshot
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.secret_keys import Form
from tokenherd.model.tokens import Requests, TokenRecord
from tokenherd.planning.lookups import GuardFault, PreflightResult, RegisteredClusters
from tokenherd.planning.observed import ObservedState, every
from tokenherd.planning.status import StatusSummary


class Account(Struct, frozen=True):
    ref: Ref
    create: bool = True
    pull_secrets: tuple[str, ...] = ()
    automount: bool | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class Rbac(Struct, frozen=True):
    """A Role or a binding, with its fields as the API server would store them."""

    ref: Ref
    fields: Json
    own_role: Ref | None = None  # For a binding to a Role that the same owner asks for.


class Child(Struct, frozen=True):
    """A ManagedToken that a set asks for."""

    ref: Ref
    spec: Json
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class SecretTemplate(Struct, frozen=True, omit_defaults=True):
    """All that shapes a Secret but the token. Give a new field a default, or each Secret is rewritten."""

    account: Ref
    endpoint: Endpoint
    mount_path: str | None = None
    format: str = "kubeconfig"
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    data: dict[str, str] = {}
    type: str = "Opaque"
    keys: dict[str, Form] = {}  # In place of the usual ones.
    adopt: bool = False  # Someone else made it, and only the token in `keys` is replaced.


class Token(Struct, frozen=True):
    secret: Ref
    template: SecretTemplate
    lifetime: int
    audiences: tuple[str, ...] = ()
    overlap: float | None = None
    grants: dict[Ref, Grant] = {}  # By the binding that gives each.
    legacy: bool = False
    disabled: bool = False
    requests: Requests = Requests()
    revoke_token: str = ""
    restart: tuple[Ref, ...] = ()
    preflight: Ref | None = None  # A ConfigMap.
    renew_before: float | None = None
    ends_at: float | None = None  # Of the owner's access.
    expired: bool = False  # That time has come.

    @property
    def is_off(self) -> bool:
        return self.disabled or self.expired

    @property
    def account(self) -> Ref:
        return self.template.account


class DesiredState(Struct, frozen=True):
    cluster: str = LOCAL
    accounts: tuple[Account, ...] = ()
    rbac: tuple[Rbac, ...] = ()
    token: Token | None = None
    children: tuple[Child, ...] = ()
    # The API's own marks, for every object: labels, and an ownerReference where no other owner shares it.
    labels: dict[str, str] = {}
    controlled: bool = False
    orphan: bool = False  # Its objects are to outlive the owner.
    kept_as_is: frozenset[Ref] = frozenset()  # Neither updated nor removed.
    formerly: frozenset[Ref] = frozenset()  # What it asked for before its last edit, by its status.
    problems: tuple[Problem, ...] = ()
    warnings: tuple[Problem, ...] = ()  # They leave the owner ready.
    accepted: str = ""  # What all this was made from, for the status to remember.

    @property
    def refs(self) -> set[Ref]:
        """Of the ServiceAccounts, Roles, bindings and children."""
        wanted: tuple[Account | Rbac | Child, ...] = (*self.accounts, *self.rbac, *self.children)
        return {each.ref for each in wanted}


class ValidityPeriod(Struct, frozen=True):
    token_id: str
    account: Ref
    account_uid: str
    renew_at: float
    ends_at: float


class ClaimedToken(Struct, frozen=True):
    """What the token depends on, for which an owner's status says Ready."""

    account: Ref
    account_uid: str
    anchor: Ref


class StatusState(Struct, frozen=True):
    """What the owner's status says of the last reconcile. It is used if the journal was lost."""

    account_uids: dict[Ref, str] = {}
    token_id: str | None = None
    live_tokens: tuple[LiveToken, ...] = ()
    period: ValidityPeriod | None = None
    disabled: bool = False  # Or expired.
    expired: bool = False
    settled: bool = False  # It was ready, with the spec that it has now.
    restarted_for: str | None = None
    verdict: str = ""
    ineffective_since: float | None = None
    handled: tuple[str, ...] = ()  # The annotations whose present request is carried out.


class Outcome(Struct, frozen=True):
    desired: DesiredState | None  # None if nothing could be done.
    account_uids: dict[Ref, str]
    token: TokenRecord | None  # The one last delivered, if it is alive.
    problems: tuple[Problem, ...]
    notes: tuple[str, ...]  # For the status message. They leave the owner ready.
    now: float
    live_tokens: tuple[LiveToken, ...] = ()
    overdue: ValidityPeriod | None = None
    handled: dict[str, str] = {}  # Requests that are carried out in full.
    restarted: bool = False  # No workload is left to roll for the token.
    preflight_result: PreflightResult | None = None  # None if the preflight was not run in this reconcile.
    accepted: str = ""
    warnings: tuple[Problem, ...] = ()
    grant_faults: tuple[Problem, ...] = ()
    author: Author | None = None  # Of the spec.
    children: tuple[Snapshot, ...] = ()
    rewrite_waits: bool = False  # The Secret keeps its address and CA for now.


class InvalidOwner(Exception):
    """The owner cannot be understood, so what it has is left exactly as it is."""


class SourceReader:
    """What a source may look at. Its owner is enqueued when any of that changes."""

    def __init__(self, observed: ObservedState, held: Mapping[Ref, Snapshot]) -> None:
        self._observed = observed
        self.held = held  # What bears the owner's marks now.
        self.installation = observed.installation.name
        self.external = observed.installation.external
        self.endpoint_of = observed.endpoint_of
        self.limits = observed.limits
        self.used: set[Ref] = set()
        self.unguarded: Problem | None = None

    def get(self, ref: Ref) -> Snapshot | None:
        self.used.add(ref)
        return self._observed.get(ref)

    def is_guarded(self, owner: Snapshot) -> bool:
        """Whether something new may be taken from the owner. If not, `unguarded` says why."""
        self._observed.get_live(owner.ref)
        why = self._observed.look_up(GuardFault(owner.ref.kind, owner.version))
        if why:
            message = f"Nothing new or changed is accepted without the guard: {why}"
            self.unguarded = Problem(Reason.GUARD_MISSING, owner.ref.key, message)
        return why == ""

    def namespaces_matching(self, selector: Selector, cluster: str = LOCAL) -> list[str]:
        """Those that are not being deleted."""
        self.used.add(every(NAMESPACE, cluster))
        matching = selectors.matching(selector, self._observed.listed(NAMESPACE, cluster))
        dependency = selectors.as_dependency(selector, cluster)
        self._observed.states[dependency] = selectors.term(dependency, matching)
        return [seen.ref.name for seen in matching]

    def clusters_matching(self, selector: Selector, *, live: bool = False) -> ClusterSelection:
        """Of the other clusters. Ask `live` before removing something for an excluded one."""
        labels = self._observed.look_up(RegisteredClusters(live)) or ClusterLabels()
        self._observed.states[EVERY_CLUSTER] = digest.term(EVERY_CLUSTER, labels.version)
        return labels.select(selector)


class Source(ABC):
    name: ClassVar[str]
    kind: ClassVar[Kind]
    reaches_out: ClassVar[bool] = False  # Whether an owner can have objects outside its own namespace.
    # An annotation in which the API lists an account's declared pull secrets.
    pull_secrets_annotation: ClassVar[str | None] = None

    @abstractmethod
    def desired(self, owner: Snapshot, reader: SourceReader) -> DesiredState | None:
        """None leaves everything as it is."""

    def is_owner(self, seen: Snapshot) -> bool:
        """For an object of this source's kind."""
        return True

    def adoption(self, seen: Snapshot) -> Adoption | None:
        """Whose an object is, by the marks of the controller that tokenherd stands in for."""
        return None

    def accounts(self, owner: Snapshot) -> frozenset[Ref]:
        """The accounts that the owner names. None of them may be deleted."""
        return frozenset()

    def where_named(self, account: Ref) -> str | None:
        """The namespace of the owners that could name the account: empty for any, None if none could."""
        return None

    def is_asked_for_by(self, parent: Snapshot, owner: Snapshot, clusters: ClusterLabels) -> bool:
        """Whether the set that the owner's marks name asks for just this owner."""
        return False

    def from_status(self, owner: Snapshot) -> StatusState:
        return StatusState()

    def status(self, owner: Snapshot, outcome: Outcome) -> Json | None:
        """A merge patch of the owner's status, or None if it is right already."""
        return None

    def claimed_token(self, owner: Snapshot) -> ClaimedToken | None:
        return None

    def not_ready(self, owner: Snapshot, problem: Problem, now: float) -> Json:
        """A merge patch that changes only the condition Ready. For a source that claims a token."""
        raise NotImplementedError

    def is_active(self, seen: Snapshot) -> bool:
        """Whether it asks for anything now, and so is worth a line in an overview."""
        return self.is_owner(seen)

    def summary(self, owner: Snapshot, now: float) -> StatusSummary | None:
        """From its status. None if the API has none."""
        return None
