"""From a ManagedToken's spec to its desired state."""

import msgspec

from tokenherd.model.api.cluster_labels import ClusterLabels
from tokenherd.model.api.managedtoken import RESERVED_ON_ACCOUNTS, AccountSpec, Spec
from tokenherd.model.events.reasons import Problem, Reason
from tokenherd.model.events.types import instant_of
from tokenherd.model.kinds import MANAGED_TOKEN, REVOKE, REVOKE_TOKEN, ROTATE
from tokenherd.model.marks import CLUSTER_LABEL, MANAGED_BY, PREFIX
from tokenherd.model.objects import Json, Snapshot
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.text.names import fit
from tokenherd.model.text.times import parse_duration
from tokenherd.model.tokens import Requests
from tokenherd.planning.desired import (
    Account,
    ClaimedToken,
    DesiredState,
    InvalidOwner,
    Outcome,
    Source,
    SourceReader,
    StatusState,
    Token,
)
from tokenherd.planning.status import StatusSummary
from tokenherd.sources.managedtoken.accepted_spec import (
    as_accepted,
    last_accepted,
    spec_in_force,
    while_never_accepted,
)
from tokenherd.sources.managedtoken.grants import Grants, rbac_stem
from tokenherd.sources.managedtoken.secret import secret_template
from tokenherd.sources.managedtoken.status import (
    claimed_token,
    not_ready_patch,
    request_on,
    state_from_status,
    status_patch,
    summary_of,
)
from tokenherd.sources.managedtokenset.template import asks_for


class ManagedTokenSource(Source):
    name = "managedtoken"
    kind = MANAGED_TOKEN
    reaches_out = True

    def desired(self, owner: Snapshot, reader: SourceReader) -> DesiredState | None:
        in_force = spec_in_force(owner, reader)
        if in_force is None:
            return while_never_accepted(owner, reader)
        try:
            spec = msgspec.convert(in_force, Spec)
            lifetime = int(parse_duration(spec.token.lifetime))
            overlap, renew_before = (
                None if text is None else parse_duration(text)
                for text in (spec.token.overlap, spec.token.renew_before)
            )
            ends_at = None if spec.expires_at is None else instant_of(spec.expires_at).timestamp()
        except ValueError as error:
            raise InvalidOwner(
                f"The spec is not valid: {error}. Is the CRD that of `tokenherd crds`?"
            ) from error
        account, here = _account(owner.ref, spec.cluster, spec.service_account), owner.ref.namespace
        grants = Grants(rbac_stem(reader.installation, owner.ref), account, spec, reader.namespaces_matching)
        token = Token(
            Ref(LOCAL, "Secret", here, spec.secret.name or fit(owner.ref.name, "-token")),
            secret_template(account, spec.secret, reader),
            lifetime,
            tuple(sorted(set(spec.token.audiences))),
            overlap,
            grants.by_binding,
            legacy=spec.token.legacy and ends_at is None,
            disabled=spec.disabled,
            requests=Requests(request_on(owner, ROTATE), request_on(owner, REVOKE)),
            revoke_token=request_on(owner, REVOKE_TOKEN),
            restart=tuple(dict.fromkeys(Ref(LOCAL, each.kind, here, each.name) for each in spec.restart)),
            preflight=Ref(LOCAL, "ConfigMap", here, spec.preflight.config_map) if spec.preflight else None,
            renew_before=renew_before,
            ends_at=ends_at,
        )
        return DesiredState(
            account.cluster,
            (_desired_account(account, spec.service_account),),
            tuple(grants.objects.values()),
            token,
            orphan=spec.deletion_policy == "Orphan",
            # An account that only an unaccepted spec names may be handed to this owner. It keeps it.
            kept_as_is=self.accounts(owner),
            problems=tuple(grants.problems),
            warnings=() if spec.disabled else _past_limits(reader.limits.exceeded_by(spec, here)),
            accepted=as_accepted(in_force),
            formerly=_formerly(owner, reader.installation, in_force),
        )

    def accounts(self, owner: Snapshot) -> frozenset[Ref]:
        # Read leniently: an owner with a bad spec still wants its account.
        spec = owner.fields.get("spec") or {}
        named = spec.get("serviceAccount") or {}
        return frozenset(
            {_account(owner.ref, spec.get("cluster"), AccountSpec(named.get("name"), named.get("namespace")))}
        )

    def where_named(self, account: Ref) -> str:
        return ""

    def is_asked_for_by(self, parent: Snapshot, owner: Snapshot, clusters: ClusterLabels) -> bool:
        return asks_for(parent, owner, clusters)

    def from_status(self, owner: Snapshot) -> StatusState:
        (account,) = self.accounts(owner)
        return state_from_status(owner, account)

    def status(self, owner: Snapshot, outcome: Outcome) -> Json | None:
        return status_patch(owner, outcome)

    def claimed_token(self, owner: Snapshot) -> ClaimedToken | None:
        return claimed_token(owner)

    def not_ready(self, owner: Snapshot, problem: Problem, now: float) -> Json:
        return not_ready_patch(owner, problem, now)

    def summary(self, owner: Snapshot, now: float) -> StatusSummary:
        return summary_of(owner, now)


def _past_limits(exceeded: dict[str, str]) -> tuple[Problem, ...]:
    return tuple(Problem(Reason.LIMIT_EXCEEDED, name, sentence) for name, sentence in exceeded.items())


def _formerly(owner: Snapshot, installation: str, in_force: Json) -> frozenset[Ref]:
    if (earlier := last_accepted(owner)) in (None, in_force):
        return frozenset()
    try:
        spec = msgspec.convert(earlier, Spec)
        account = _account(owner.ref, spec.cluster, spec.service_account)
        grants = Grants(rbac_stem(installation, owner.ref), account, spec, lambda *_: ())
    except (ValueError, InvalidOwner):
        return frozenset()  # A status that was edited must not stop a spec that is valid.
    return frozenset({account, *grants.objects})


def _desired_account(ref: Ref, spec: AccountSpec) -> Account:
    for key in (*spec.labels, *spec.annotations):
        # The CRD refuses these too, but they would do harm if its rules were missing.
        if key in (MANAGED_BY, *RESERVED_ON_ACCOUNTS) or (key.startswith(PREFIX) and key != CLUSTER_LABEL):
            raise InvalidOwner(f"spec.serviceAccount may not set {key}.")
    return Account(ref, spec.create, spec.image_pull_secrets, None, spec.labels, spec.annotations)


def _account(owner: Ref, cluster: str | None, spec: AccountSpec) -> Ref:
    return Ref(cluster or LOCAL, "ServiceAccount", spec.namespace or owner.namespace, spec.name or owner.name)
