"""What a source asks for, and what it is told back. Everything between the two is shared."""

from msgspec import Struct

from tokenherd.model.endpoint import Endpoint
from tokenherd.model.events import Grant
from tokenherd.model.managedtoken import LiveToken
from tokenherd.model.reasons import Problem
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.snapshot import Json
from tokenherd.model.tokens import Requests, TokenRecord
from tokenherd.planning.questions import Judgement


class Account(Struct, frozen=True):
    ref: Ref
    create: bool = True
    pull_secrets: tuple[str, ...] = ()
    automount: bool | None = None


class Rbac(Struct, frozen=True):
    """A Role or a binding, with its fields as the API server would store them."""

    ref: Ref
    fields: Json
    own_role: Ref | None = None  # For a binding to a Role that the same owner asks for.


class Layout(Struct, frozen=True, omit_defaults=True):
    """All that shapes a Secret but the token. Give a new field a default, or each Secret is rewritten."""

    account: Ref
    endpoint: Endpoint
    mount_path: str | None = None
    format: str = "kubeconfig"
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    data: dict[str, str] = {}


class Token(Struct, frozen=True):
    secret: Ref
    layout: Layout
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

    @property
    def account(self) -> Ref:
        return self.layout.account


class Wanted(Struct, frozen=True):
    cluster: str = LOCAL
    accounts: tuple[Account, ...] = ()
    rbac: tuple[Rbac, ...] = ()
    token: Token | None = None
    # The API's own marks, for every object: labels, and an ownerReference where no other owner shares it.
    labels: dict[str, str] = {}
    controlled: bool = False
    spared: frozenset[Ref] = frozenset()  # Neither kept in step nor removed.
    formerly: frozenset[Ref] = frozenset()  # What it asked for before its last edit, by its status.
    problems: tuple[Problem, ...] = ()
    accepted: str = ""  # What all this was made from, for the status to remember.


class Term(Struct, frozen=True):
    token_id: str
    account: Ref
    account_uid: str
    renew_at: float
    ends_at: float


class Recalled(Struct, frozen=True):
    """What the owner's status says of the last pass. It stands in when the journal was lost."""

    account_uids: dict[Ref, str] = {}
    token_id: str | None = None
    live_tokens: tuple[LiveToken, ...] = ()
    term: Term | None = None
    disabled: bool = False
    settled: bool = False  # It was ready, with the spec that it has now.
    restarted_for: str | None = None
    verdict: str = ""
    ineffective_since: float | None = None


class Outcome(Struct, frozen=True):
    wanted: Wanted | None  # None if nothing could be done.
    account_uids: dict[Ref, str]
    token: TokenRecord | None  # The one last delivered, if it is alive.
    problems: tuple[Problem, ...]
    notes: tuple[str, ...]  # Worth saying, but no obstacle.
    now: float
    live_tokens: tuple[LiveToken, ...] = ()
    overdue: Term | None = None
    handled: dict[str, str] = {}  # Requests that are carried out in full.
    restarted: bool = False  # No workload is left to roll for the token.
    judgement: Judgement | None = None  # None if the preflight was not run in this pass.
    accepted: str = ""
    warnings: tuple[Problem, ...] = ()
    grant_faults: tuple[Problem, ...] = ()
