"""The rights that an account has and did not use, by the binding that gives them."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from msgspec import Struct

from tokenherd.model.marks import MANAGED_BY
from tokenherd.model.permissions import Permission, Subject
from tokenherd.preflight.rbac.evaluator import matches
from tokenherd.preflight.rbac.objects import Binding, Rbac
from tokenherd.preflight.report.cluster_admin import route_to_admin
from tokenherd.preflight.report.dangerous import danger_in


class Unused(Struct, frozen=True):
    target: Permission  # With no verb.
    verbs: tuple[str, ...]
    binding: str
    danger: str
    is_admin: bool
    is_narrowed: bool  # Some of it stays, for the names or the namespaces that were used.


def bindings_of(rbac: Rbac, subject: Subject) -> Iterator[tuple[str, str, Binding]]:
    """With their namespaces and names. A group's bindings are left out, since they would stay."""
    alone = Subject(subject.user, ())
    for (namespace, name), binding in sorted(rbac.bindings.items()):
        if any(matches(alone, member, namespace) for member in binding.subjects or ()):
            kind = f"RoleBinding {namespace}/" if namespace else "ClusterRoleBinding "
            yield namespace, kind + name, binding


def is_managed(binding: Binding) -> bool:
    return (binding.metadata.labels or {}).get(MANAGED_BY) == "tokenherd"


def unused_rights(
    rbac: Rbac, subject: Subject, needed: Collection[Permission], *, managed_only: bool
) -> list[Unused]:
    """The dangerous ones first."""
    kept = set(needed)
    partly = {each._replace(namespace=scope, name="") for each in kept for scope in (each.namespace, "")}
    verbs = defaultdict[tuple[Permission, str, str, bool, bool], set[str]](set)
    for namespace, label, binding in bindings_of(rbac, subject):
        role = rbac.roles.get(binding.role(namespace))
        if role is None or (managed_only and not is_managed(binding)):
            continue
        for held in (each for rule in role.rules or () for each in rule.permissions(namespace)):
            wider = (
                held._replace(namespace=scope, name=name)
                for scope in (namespace, "")
                for name in (held.name, "")
            )
            if kept.isdisjoint(wider):
                admin = route_to_admin(held)
                verbs[
                    held._replace(verb=""), label, danger_in(held) or admin, bool(admin), held in partly
                ].add(held.verb)
    found = [Unused(key[0], tuple(sorted(its)), *key[1:]) for key, its in verbs.items()]
    return sorted(found, key=lambda each: (not each.is_admin, not each.danger, each.target, each.verbs))
