"""The roles and bindings that grant what is missing, and nothing else."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import groupby

from tokenherd.model.kinds import RBAC_GROUP
from tokenherd.model.objects import Json
from tokenherd.model.permissions import Missing, Permission, Subject
from tokenherd.model.text.names import fingerprint
from tokenherd.model.text.phrases import some_of
from tokenherd.preflight.report.text import spelled

_API_VERSION = f"{RBAC_GROUP}/v1"


def fix(missing: Iterable[Missing], subject: Subject, absent: Mapping[str, Json]) -> list[Json]:
    """`absent` has the metadata to give each namespace that does not exist: a Role needs its namespace."""
    permissions = [each.permission for each in missing]
    to_create = {
        each.namespace for each in permissions if each.namespace in absent and not _is_on_namespace(each)
    }
    # A permission on a Namespace by name means the same in a ClusterRole, so the install can still create it.
    permissions = [
        each._replace(namespace="") if each.namespace in absent and each.namespace not in to_create else each
        for each in permissions
    ]
    objects: list[Json] = [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, **absent[name]}}
        for name in sorted(to_create)
    ]
    for namespace, group in groupby(sorted(set(permissions)), lambda each: each.namespace):
        scoped = list(group)
        if namespace:
            objects += granting([each for each in scoped if not each.url], "Role", namespace, subject)
            # A Role cannot name URLs. Bound in a namespace they allow no request, but can be granted there.
            scoped = [each for each in scoped if each.url]
        objects += granting(scoped, "ClusterRole", namespace, subject)
    return objects


def _is_on_namespace(permission: Permission) -> bool:
    return permission[1:4] == ("", "namespaces", permission.namespace)


def granting(
    permissions: Collection[Permission], kind: str, namespace: str, subject: Subject, name: str = ""
) -> list[Json]:
    if not permissions:
        return []
    # Named for its content, so that the fix for another bundle adds to this one and never replaces it.
    name = name or (
        f"preflight-{fingerprint(str(subject), *(part for each in permissions for part in each), length=10)}"
    )
    within = {"namespace": namespace} if namespace else {}
    role = {
        "apiVersion": _API_VERSION,
        "kind": kind,
        "metadata": {"name": name, **(within if kind == "Role" else {})},
        "rules": list(rules_for(permissions)),
    }
    binding = {
        "apiVersion": _API_VERSION,
        "kind": "RoleBinding" if namespace else "ClusterRoleBinding",
        "metadata": {"name": name, **within},
        "roleRef": {"apiGroup": RBAC_GROUP, "kind": kind, "name": name},
        "subjects": [_member(subject)],
    }
    return [role, binding]


def rules_for(permissions: Iterable[Permission]) -> Iterator[Json]:
    """Lists are merged only where every combination of them is missing."""
    verbs_by_target = defaultdict[tuple[str, str, str, str], list[str]](list)
    for each in permissions:
        verbs_by_target[each.group, each.resource, each.name, each.url].append(each.verb)
    names = defaultdict[tuple[str, str, tuple[str, ...], bool], list[str]](list)
    for (group, resource, name, url), verbs in verbs_by_target.items():
        if url:
            yield {"nonResourceURLs": [url], "verbs": verbs}
        else:
            names[group, resource, tuple(verbs), bool(name)] += [name] if name else []
    resources = defaultdict[tuple[str, tuple[str, ...], tuple[str, ...]], list[str]](list)
    for (group, resource, same_verbs, _), named in names.items():
        resources[group, same_verbs, tuple(named)].append(resource)
    for (group, same_verbs, same_names), plurals in resources.items():
        limit = {"resourceNames": list(same_names)} if same_names else {}
        yield {"apiGroups": [group], "resources": plurals, **limit, "verbs": list(same_verbs)}


def _member(subject: Subject) -> Json:
    if account := subject.account:
        return {"kind": "ServiceAccount", "namespace": account[0], "name": account[1]}
    kind, name = ("User", subject.user) if subject.user else ("Group", subject.groups[0])
    return {"apiGroup": RBAC_GROUP, "kind": kind, "name": name}


def broad_grants(missing: Iterable[Missing]) -> Iterator[str]:
    """A warning for each wildcard, `escalate` and `bind` that the fix cannot do without."""
    for each in missing:
        wild = "*" in (each.verb, each.api_group, each.resource.partition("/")[0], each.non_resource_url[-1:])
        if wild or each.verb in ("bind", "escalate"):
            yield f"grants {spelled(each.permission)}, which {some_of(each.because, 2)} cannot do without"
