"""Roles and bindings: how they are spelled, and how they are kept in step."""

from collections.abc import Iterator

from tokenherd.model.events.reasons import Reason
from tokenherd.model.kinds import RBAC_GROUP
from tokenherd.model.objects import Json, Snapshot
from tokenherd.model.refs import Ref
from tokenherd.planning.context import Draft, lacks, reprieve
from tokenherd.planning.desired import Rbac
from tokenherd.planning.steps import Delete, Step, Write


def role_with_binding(role: Ref, rules: list[Json], subjects: list[Json]) -> tuple[Rbac, Rbac]:
    """A Role of the owner's own, and a binding of the same name."""
    bound = binding(role.cluster, role.namespace, role.name, ("Role", role.name), subjects)
    return Rbac(role, {"rules": rules}), Rbac(bound.ref, bound.fields, own_role=role)


def binding(cluster: str, namespace: str, name: str, role: tuple[str, str], subjects: list[Json]) -> Rbac:
    """With no namespace, a ClusterRoleBinding. `role` is a kind and a name."""
    ref = Ref(cluster, "RoleBinding" if namespace else "ClusterRoleBinding", namespace, name)
    role_ref = {"apiGroup": RBAC_GROUP, "kind": role[0], "name": role[1]}
    return Rbac(ref, {"roleRef": role_ref, "subjects": subjects})


def account_subject(account: Ref) -> Json:
    return {"kind": "ServiceAccount", "name": account.name, "namespace": account.namespace}


def ensure_rbac(draft: Draft) -> Iterator[Step]:
    for rbac in draft.wanted.rbac:
        seen = draft.world.get(rbac.ref)
        role = draft.world.get(rbac.own_role) if rbac.own_role else None
        if seen and not draft.owns(seen, asked_for=True):
            draft.conflict(seen, "Delete it, and tokenherd makes its own.")
        elif role and not draft.owns(role, asked_for=True):
            # The binding must not grant what someone else has put under our Role's name.
            if seen and not seen.terminating:
                yield _delete(draft, seen, Reason.CONFLICT)
        elif seen is None:
            if draft.can_create(rbac.ref):
                yield _write(draft, rbac, None)
        elif seen.fields.get("roleRef") != rbac.fields.get("roleRef"):
            # A roleRef cannot be patched. The next round makes the binding again.
            if not seen.terminating:
                yield _delete(draft, seen, draft.why_write(rbac.ref, seen))
        elif not _is_as_wanted(draft, seen, rbac):
            yield _write(draft, rbac, seen)
        else:
            yield from reprieve(draft, seen, **_details(rbac.fields))


def remove_rbac(draft: Draft, seen: Snapshot) -> Step:
    return _delete(draft, seen, draft.why_remove)


def _is_as_wanted(draft: Draft, seen: Snapshot, rbac: Rbac) -> bool:
    """Each round asks again, of what may be thousands."""
    grounds = seen, rbac, draft.wanted.labels, draft.wanted.controlled, draft.memory.owner_uid
    if draft.world.found_right.get(rbac.ref) != grounds:
        if _differs(seen, rbac) or lacks(seen, draft.metadata(rbac.ref, seen)):
            return False
        draft.world.found_right[rbac.ref] = grounds
    return True


def _differs(seen: Snapshot, rbac: Rbac) -> bool:
    # The server stores an empty list as none.
    return any((seen.fields.get(name) or None) != (value or None) for name, value in rbac.fields.items())


def _details(fields: Json) -> Json:
    if "roleRef" in fields:
        return {"role_ref": fields["roleRef"], "subjects": fields.get("subjects") or []}
    return {"rules": fields.get("rules") or []}


def _write(draft: Draft, rbac: Rbac, seen: Snapshot | None) -> Step:
    # A Role that is created in this round needs no read: if its name is taken, the binding is not made.
    if rbac.own_role and (draft.world.get(rbac.own_role) or draft.before.failures):
        draft.world.confirm(rbac.own_role)
    notice = draft.write_notice(rbac.ref, seen, draft.why_write(rbac.ref, seen), **_details(rbac.fields))
    body = {"metadata": draft.metadata(rbac.ref, seen), **rbac.fields}
    return Write(ref=rbac.ref, seen=seen, body=body, notices=(notice,), after=rbac.own_role)


def _delete(draft: Draft, seen: Snapshot, reason: Reason) -> Step:
    what = f"{seen.ref.kind.lower()}.deleted"
    notice = draft.notice(what, seen.ref, seen.uid, reason, **_details(seen.fields))
    return Delete(ref=seen.ref, seen=seen, notices=(notice,))
