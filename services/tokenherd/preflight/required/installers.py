"""The permissions that kubectl, Helm or a controller requires for its own work."""

from collections.abc import Iterable, Iterator

from tokenherd.model.kinds import DEFINITION
from tokenherd.model.permissions import Kinds, Permission
from tokenherd.preflight.required.permissions import Placed, Request

_WATCHING = ("list", "watch")
# Each revision has a record of its own name, and Helm finds them by label.
_RELEASE_VERBS = ("create", "delete", "get", "list", "update")


def kubectl_requests(bundle: Iterable[Placed]) -> Iterator[Request]:
    for each in bundle:
        # `apply` finds no schema for a typed list, and looks for its kind among the CRDs.
        if kind := each.manifest.typed_list:
            because = f"{kind} in {each.manifest.origin.file}"
            yield Permission("", DEFINITION.group, DEFINITION.plural, "", "list"), because
        # `delete` waits for an object that is still there. It selects it by name, which RBAC understands.
        for verb in _WATCHING if each.manifest.is_deleted_slowly else ():
            yield Permission(*each.address, verb), str(each)


def manager_requests(bundle: Iterable[Placed]) -> Iterator[Request]:
    """A controller watches what it manages, in all namespaces."""
    for each in bundle:
        for verb in _WATCHING:
            yield Permission("", each.resource.group, each.resource.plural, "", verb), str(each)


def owner_request(group: str, plural: str, name: str, namespace: str, kinds: Kinds) -> Request:
    """For an ownerReference that blocks deletion. It is cluster-wide if the resource is unknown."""
    resources = (resource for by_kind in kinds.served.values() for resource in by_kind.values())
    namespaced = any(each.namespaced for each in resources if (each.group, each.plural) == (group, plural))
    permission = Permission(namespace if namespaced else "", group, f"{plural}/finalizers", name, "update")
    return permission, f"owner {'.'.join(filter(None, (plural, group)))}/{name}"


def helm_requests(bundle: Iterable[Placed], release: str, namespace: str, driver: str) -> Iterator[Request]:
    """Helm records each release, and waits for its hooks. `driver` is HELM_DRIVER."""
    if driver not in ("memory", "sql"):
        storage = "configmaps" if driver.startswith("configmap") else "secrets"
        for verb in _RELEASE_VERBS:
            yield Permission(namespace, "", storage, "", verb), f"Helm release {namespace}/{release}"
    for each in bundle:
        if "helm.sh/hook" in (each.manifest.metadata.annotations or {}):
            for verb in _WATCHING:
                yield Permission(*each.address[:3], "", verb), str(each)


def dropped_by_upgrade(installed: Iterable[Placed], bundle: Iterable[Placed]) -> list[Placed]:
    """The objects of a Helm release that an upgrade to `bundle` deletes."""
    kept = {each.address for each in bundle}
    return [
        each
        for each in installed
        if each.address not in kept
        and (each.manifest.metadata.annotations or {}).get("helm.sh/resource-policy") != "keep"
    ]


def removal_requests(dropped: Iterable[Placed]) -> Iterator[Request]:
    """Without these, Helm leaves the object in place and can still report success."""
    for each in dropped:
        for verb in ("get", "delete"):
            yield each.request(verb), f"{each} (dropped by the upgrade)"
