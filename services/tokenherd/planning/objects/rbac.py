"""Roles and bindings: building the desired ones, and planning the writes that they need."""

from collections.abc import Iterator

from tokenherd.model.events.reasons import Reason
from tokenherd.model.kinds import RBAC_GROUP
from tokenherd.model.objects import Json, Snapshot
from tokenherd.model.refs import Ref
from tokenherd.planning.audit.events import why_write, write_event
from tokenherd.planning.context import PlanContext
from tokenherd.planning.desired import Rbac
from tokenherd.planning.objects.metadata import lacks, metadata_for
from tokenherd.planning.objects.writes import can_create, cancel_pending_delete, delete, report_conflict
from tokenherd.planning.steps import Step, Write


def role_with_binding(role: Ref, rules: list[Json], subjects: list[Json]) -> tuple[Rbac, Rbac]:
    """A Role or ClusterRole of the owner's own, and a binding of the same name."""
    bound = binding(role.cluster, role.namespace, role.name, (role.kind, role.name), subjects)
    return Rbac(role, {"rules": rules}), Rbac(bound.ref, bound.fields, own_role=role)


def binding(cluster: str, namespace: str, name: str, role: tuple[str, str], subjects: list[Json]) -> Rbac:
    """With no namespace, a ClusterRoleBinding. `role` is a kind and a name."""
    ref = Ref(cluster, "RoleBinding" if namespace else "ClusterRoleBinding", namespace, name)
    role_ref = {"apiGroup": RBAC_GROUP, "kind": role[0], "name": role[1]}
    return Rbac(ref, {"roleRef": role_ref, "subjects": subjects})


def account_subject(account: Ref) -> Json:
    return {"kind": "ServiceAccount", "name": account.name, "namespace": account.namespace}


def ensure_rbac(context: PlanContext) -> Iterator[Step]:
    for rbac in context.desired.rbac:
        seen = context.observed.get(rbac.ref)
        role = context.observed.get(rbac.own_role) if rbac.own_role else None
        if seen and not context.ownership.owns(seen, asked_for=True):
            report_conflict(context, seen, "Delete it, and tokenherd makes its own.")
        elif role and not context.ownership.owns(role, asked_for=True):
            # The binding must not grant what someone else has put under our Role's name.
            if seen:
                yield from remove_rbac(context, seen, Reason.CONFLICT)
        elif seen is None:
            if can_create(context, rbac.ref):
                yield _write(context, rbac, None)
        elif seen.fields.get("roleRef") != rbac.fields.get("roleRef"):
            # A roleRef cannot be patched. The next batch makes the binding again.
            yield from remove_rbac(context, seen, why_write(context, rbac.ref, seen))
        elif not _is_as_desired(context, seen, rbac):
            yield _write(context, rbac, seen)
        else:
            yield from cancel_pending_delete(context, seen, **event_details(rbac.fields))


def remove_rbac(context: PlanContext, seen: Snapshot, reason: Reason) -> Iterator[Step]:
    """A binding that a finalizer holds goes on granting, so it loses its subjects. That is its real end."""
    deletion = delete(context, seen, reason, **event_details(seen.fields))
    if not seen.terminating:
        yield deletion
    elif seen.fields.get("subjects"):
        yield Write(ref=seen.ref, seen=seen, body={"subjects": None}, events=deletion.events)


def _is_as_desired(context: PlanContext, seen: Snapshot, rbac: Rbac) -> bool:
    """The answer is cached, since each batch asks again for what may be thousands of objects."""
    desired = context.desired
    grounds = seen, rbac, desired.labels, desired.controlled, desired.orphan, context.state.owner_uid
    if context.observed.found_right.get(rbac.ref) != grounds:
        if _differs(seen, rbac) or lacks(seen, metadata_for(context, rbac.ref, seen)):
            return False
        context.observed.found_right[rbac.ref] = grounds
    return True


def _differs(seen: Snapshot, rbac: Rbac) -> bool:
    # The server stores an empty list as none.
    return any((seen.fields.get(name) or None) != (value or None) for name, value in rbac.fields.items())


def event_details(fields: Json) -> Json:
    if "roleRef" in fields:
        return {"role_ref": fields["roleRef"], "subjects": fields.get("subjects") or []}
    return {"rules": fields.get("rules") or []}


def _write(context: PlanContext, rbac: Rbac, seen: Snapshot | None) -> Step:
    # A Role that is created in this batch needs no read: if its name is taken, the binding is not made.
    if rbac.own_role and (context.observed.get(rbac.own_role) or context.before.failures):
        context.observed.get_live(rbac.own_role)
    event = write_event(
        context, rbac.ref, seen, why_write(context, rbac.ref, seen), **event_details(rbac.fields)
    )
    body = {"metadata": metadata_for(context, rbac.ref, seen), **rbac.fields}
    return Write(ref=rbac.ref, seen=seen, body=body, events=(event,), after=rbac.own_role)
