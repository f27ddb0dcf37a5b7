"""From a ManagedToken's spec to its desired state."""

import msgspec

from tokenherd.model.api.managedtoken import AccountSpec, Binding, Spec
from tokenherd.model.events.types import Grant
from tokenherd.model.kinds import MANAGED_TOKEN, REVOKE, REVOKE_TOKEN, ROTATE
from tokenherd.model.objects import Json, Snapshot
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.text.names import fit
from tokenherd.model.text.times import parse_duration
from tokenherd.model.tokens import Requests
from tokenherd.planning.desired import (
    Account,
    DesiredState,
    InvalidOwner,
    Outcome,
    Rbac,
    Source,
    SourceReader,
    StatusState,
    Token,
)
from tokenherd.planning.objects.rbac import account_subject, binding, role_with_binding
from tokenherd.planning.status import StatusSummary
from tokenherd.sources.managedtoken.accepted_spec import (
    as_accepted,
    last_accepted,
    spec_in_force,
    while_never_accepted,
)
from tokenherd.sources.managedtoken.secret import secret_template
from tokenherd.sources.managedtoken.status import request_on, state_from_status, status_patch, summary_of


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
            overlap = None if spec.token.overlap is None else parse_duration(spec.token.overlap)
        except ValueError as error:
            raise InvalidOwner(
                f"The spec is not valid: {error}. Is the CRD that of `tokenherd crds`?"
            ) from error
        account, here = _account(owner.ref, spec.cluster, spec.service_account), owner.ref.namespace
        rbac, grants = _rbac(_rbac_stem(reader.installation, owner.ref), account, spec)
        token = Token(
            Ref(LOCAL, "Secret", here, spec.secret.name or fit(owner.ref.name, "-token")),
            secret_template(account, spec.secret, reader),
            lifetime,
            tuple(sorted(set(spec.token.audiences))),
            overlap,
            grants,
            legacy=spec.token.legacy,
            disabled=spec.disabled,
            requests=Requests(request_on(owner, ROTATE), request_on(owner, REVOKE)),
            revoke_token=request_on(owner, REVOKE_TOKEN),
            restart=tuple(dict.fromkeys(Ref(LOCAL, each.kind, here, each.name) for each in spec.restart)),
            preflight=Ref(LOCAL, "ConfigMap", here, spec.preflight.config_map) if spec.preflight else None,
        )
        settings = spec.service_account
        return DesiredState(
            account.cluster,
            (Account(account, settings.create, settings.image_pull_secrets),),
            rbac,
            token,
            # An account that only an unaccepted spec names may be handed to this owner. It keeps it.
            kept_as_is=self.accounts(owner),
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

    def from_status(self, owner: Snapshot) -> StatusState:
        (account,) = self.accounts(owner)
        return state_from_status(owner, account)

    def status(self, owner: Snapshot, outcome: Outcome) -> Json | None:
        return status_patch(owner, outcome)

    def summary(self, owner: Snapshot, now: float) -> StatusSummary:
        return summary_of(owner, now)


def _formerly(owner: Snapshot, installation: str, in_force: Json) -> frozenset[Ref]:
    if (earlier := last_accepted(owner)) in (None, in_force):
        return frozenset()
    try:
        spec = msgspec.convert(earlier, Spec)
        account = _account(owner.ref, spec.cluster, spec.service_account)
        rbac, _ = _rbac(_rbac_stem(installation, owner.ref), account, spec)
    except (ValueError, InvalidOwner):
        return frozenset()  # A status that was edited must not stop a spec that is valid.
    return frozenset({account, *(each.ref for each in rbac)})


def _account(owner: Ref, cluster: str | None, spec: AccountSpec) -> Ref:
    return Ref(cluster or LOCAL, "ServiceAccount", spec.namespace or owner.namespace, spec.name or owner.name)


def _rbac_stem(installation: str, owner: Ref) -> str:
    """No part holds a colon, so no two owners and no two installations share a name."""
    prefix = "tokenherd" if installation == "default" else f"tokenherd-{installation}"
    return f"{prefix}:{owner.namespace}:{owner.name}"


def _rbac(stem: str, account: Ref, spec: Spec) -> tuple[tuple[Rbac, ...], dict[Ref, Grant]]:
    subjects = [account_subject(account)]
    objects: dict[Ref, Rbac] = {}
    grants: dict[Ref, Grant] = {}
    if spec.rules:
        rules = msgspec.json.decode(msgspec.json.encode(spec.rules))
        role, bound = role_with_binding(
            Ref(account.cluster, "Role", account.namespace, fit(stem)), rules, subjects
        )
        objects |= {role.ref: role, bound.ref: bound}
        grants[bound.ref] = Grant("Role", role.ref.name, account.namespace, rules)
    for item in spec.bindings:
        kind, role_name = _role_of(item)
        namespace = "" if item.cluster_wide else item.namespace or account.namespace
        name = fit(f"{stem}:{kind.lower()}:{role_name}")
        bound = binding(account.cluster, namespace, name, (kind, role_name), subjects)
        objects[bound.ref] = bound
        grants[bound.ref] = Grant(kind, role_name, namespace or None)
    return tuple(objects.values()), grants


def _role_of(item: Binding) -> tuple[str, str]:
    if item.cluster_role and not item.role:
        return "ClusterRole", item.cluster_role
    if item.role and not (item.cluster_role or item.cluster_wide):
        return "Role", item.role
    raise InvalidOwner("Each of spec.bindings needs either a clusterRole, or a role without clusterWide.")
