"""KubeSphere's role annotation: it binds the account that bears it to a Role of its namespace."""

from tokenherd.model.events.reasons import Problem, Reason
from tokenherd.model.kinds import ACCOUNT, KUBESPHERE_ROLE
from tokenherd.model.marks import Adoption
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.text.names import fingerprint, fit
from tokenherd.planning.desired import DesiredState, Rbac, Source, SourceReader
from tokenherd.planning.objects.rbac import account_subject, binding

_ACCOUNT_LABEL = "iam.kubesphere.io/serviceaccount-ref"
_ROLE_LABEL = "iam.kubesphere.io/role-ref"
_MAX_LABEL = 63


class KubeSphereSource(Source):
    name = "kubesphere"
    kind = ACCOUNT

    def is_owner(self, seen: Snapshot) -> bool:
        return bool(seen.annotations.get(KUBESPHERE_ROLE))

    def desired(self, owner: Snapshot, reader: SourceReader) -> DesiredState:
        account, asked = owner.ref, owner.annotations.get(KUBESPHERE_ROLE)
        if not asked or owner.terminating:
            return DesiredState()
        role = _role_for(asked, account.namespace, reader)
        if role is None:
            message = (
                f"The annotation {KUBESPHERE_ROLE} names the Role {asked!r}, which does not exist. Create it."
            )
            return DesiredState(problems=(Problem(Reason.ROLE_NOT_FOUND, asked, message),))
        # A fixed name, since a create under a generated one cannot be found again after a crash.
        name = fit(f"{account.name}-{asked}", f"-{fingerprint(account.name, role, length=8)}")
        desired = binding(LOCAL, account.namespace, name, ("Role", role), [account_subject(account)])
        # A binding that exists is the record that it was accepted: an account's editor cannot write one.
        existing = _in_place_of(desired, reader)
        if existing is None and not reader.is_guarded(owner):
            return DesiredState(kept_as_is=frozenset(reader.held))
        return DesiredState(
            rbac=(existing or desired,),
            labels={_ACCOUNT_LABEL: fit(account.name, limit=_MAX_LABEL)},
            controlled=True,
        )

    def adoption(self, seen: Snapshot) -> Adoption | None:
        name = seen.labels.get(_ACCOUNT_LABEL)
        if seen.ref.kind != "RoleBinding" or not name or name != seen.controller(ACCOUNT):
            return None
        return Adoption(Ref(LOCAL, ACCOUNT.name, seen.ref.namespace, name))


def _role_for(asked: str, namespace: str, reader: SourceReader) -> str | None:
    """KubeSphere 4.1.3 and later use the labelled Role; earlier versions the plain name."""
    labelled = reader.get(Ref(LOCAL, "Role", namespace, f"kubesphere:iam:{asked}"))
    if labelled and labelled.labels.get(_ROLE_LABEL) == asked:
        return labelled.ref.name
    return asked if reader.get(Ref(LOCAL, "Role", namespace, asked)) else None


def _in_place_of(desired: Rbac, reader: SourceReader) -> Rbac | None:
    """A binding to the right Role is kept, whatever name it was given."""
    right = (seen for seen in reader.held.values() if seen.fields.get("roleRef") == desired.fields["roleRef"])
    oldest = min(right, key=lambda seen: (seen.terminating, seen.created, seen.ref), default=None)
    return Rbac(oldest.ref, desired.fields) if oldest and reader.get(oldest.ref) else None
