"""The permissions that amount to cluster-admin."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import product

from tokenherd.model.kinds import RBAC_GROUP
from tokenherd.model.permissions import Missing, Permission
from tokenherd.preflight.rbac.evaluator import resource_patterns
from tokenherd.preflight.rbac.objects import Rule
from tokenherd.preflight.report.text import spelled_some

_CLUSTER = ("",)
_SYSTEM = ("", "kube-system")  # The control plane's own ServiceAccounts live there.
_WRITE = ("create", "patch", "update")
_WORKLOADS = ("daemonsets", "deployments", "replicasets", "statefulsets")
_RUN_A_POD = "run a pod as any ServiceAccount"
_WEBHOOKS = ("mutatingwebhookconfigurations",)

# What it lets one do, the scopes in which it does, and any one permission that is enough.
_ROUTES = (
    ("do anything", _CLUSTER, Rule(("*",), ("*",), ("*",))),
    ("write any rule into a ClusterRole", _CLUSTER, Rule(("escalate",), (RBAC_GROUP,), ("clusterroles",))),
    ("bind cluster-admin", _SYSTEM, Rule(("bind",), (RBAC_GROUP,), ("clusterroles",), ("cluster-admin",))),
    ("act as an administrator", _CLUSTER, Rule(("impersonate",), ("",), ("groups",), ("system:masters",))),
    ("act as an administrator", _CLUSTER, Rule(("impersonate",), ("",), ("users",))),
    ("act as any ServiceAccount", _SYSTEM, Rule(("impersonate",), ("",), ("serviceaccounts",))),
    ("mint any ServiceAccount's token", _SYSTEM, Rule(("create",), ("",), ("serviceaccounts/token",))),
    ("read any ServiceAccount's token Secret", _SYSTEM, Rule(("get", "list", "watch"), ("",), ("secrets",))),
    (_RUN_A_POD, _SYSTEM, Rule(("create",), ("",), ("pods", "replicationcontrollers"))),
    (_RUN_A_POD, _SYSTEM, Rule(_WRITE, ("apps",), _WORKLOADS)),
    (_RUN_A_POD, _SYSTEM, Rule(_WRITE, ("batch",), ("cronjobs", "jobs"))),
    ("run commands in any pod", _SYSTEM, Rule(("create",), ("",), ("pods/exec",))),
    ("run commands in any pod", _CLUSTER, Rule(("create", "get"), ("",), ("nodes/proxy",))),
    ("rewrite what others create", _CLUSTER, Rule(_WRITE, ("admissionregistration.k8s.io",), _WEBHOOKS)),
)


def _covering(permission: Permission, scopes: tuple[str, ...]) -> Iterator[Permission]:
    """The permission in each scope, and every wider one that includes it."""
    groups, resources = (permission.group, "*"), resource_patterns(permission.resource)
    for parts in product(scopes, groups, resources, (permission.name, ""), (permission.verb, "*")):
        yield Permission(*parts)


_ROUTE_OF = {
    wider: route
    for route, scopes, rule in reversed(_ROUTES)  # So that the first route wins.
    for permission in rule.permissions("")
    for wider in _covering(permission, scopes)
}


def route_to_admin(permission: Permission) -> str:
    """Empty if it does not amount to cluster-admin."""
    return _ROUTE_OF.get(permission, "")


def admin_warnings(missing: Iterable[Missing]) -> Iterator[str]:
    by_route = defaultdict[str, list[Permission]](list)
    for permission in (each.permission for each in missing):
        if route := route_to_admin(permission):
            by_route[route].append(permission)
    for route, permissions in by_route.items():
        yield f"amounts to cluster-admin, as it can {route}: {spelled_some(permissions, 3)}"
