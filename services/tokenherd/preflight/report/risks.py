"""The permissions from which someone can get all the others."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache

from tokenherd.model.kinds import RBAC_GROUP
from tokenherd.model.permissions import Missing, Permission
from tokenherd.preflight.rbac.evaluator import RuleSet
from tokenherd.preflight.rbac.objects import Rule
from tokenherd.preflight.report.text import spelled_some

_CLUSTER = ("",)
_SYSTEM = ("", "kube-system")  # The control plane's own ServiceAccounts live there.
_WRITE = ("create", "patch", "update")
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
    (
        "run a pod as any ServiceAccount",
        _SYSTEM,
        Rule(("create",), ("",), ("pods", "replicationcontrollers")),
    ),
    (
        "run a pod as any ServiceAccount",
        _SYSTEM,
        Rule(_WRITE, ("apps",), ("daemonsets", "deployments", "replicasets", "statefulsets")),
    ),
    ("run a pod as any ServiceAccount", _SYSTEM, Rule(_WRITE, ("batch",), ("cronjobs", "jobs"))),
    ("run commands in any pod", _SYSTEM, Rule(("create",), ("",), ("pods/exec",))),
    ("run commands in any pod", _CLUSTER, Rule(("create", "get"), ("",), ("nodes/proxy",))),
    ("rewrite what others create", _CLUSTER, Rule(_WRITE, ("admissionregistration.k8s.io",), _WEBHOOKS)),
)
_PROBES = [(route, scopes, each) for route, scopes, rule in _ROUTES for each in rule.permissions("")]
_NAMES = {"", *(probe.name for _, _, probe in _PROBES)}
_VERBS = {probe.verb for _, _, probe in _PROBES}
_GROUPS = {probe.group for _, _, probe in _PROBES}
_RESOURCES = {
    spelling
    for _, _, probe in _PROBES
    for spelling in (probe.resource, f"*/{probe.resource.partition('/')[2]}")
}


def route_to_admin(permission: Permission) -> str:
    """Empty if it does not amount to cluster-admin."""
    may = permission.namespace in _SYSTEM and permission.name in _NAMES and permission.verb in _VERBS
    return (
        _route(permission)
        if may and permission.group in _GROUPS and permission.resource in _RESOURCES
        else ""
    )


def risk_warnings(missing: Iterable[Missing]) -> Iterator[str]:
    by_route = defaultdict[str, list[Permission]](list)
    for permission in (each.permission for each in missing):
        if route := route_to_admin(permission):
            by_route[route].append(permission)
    for route, permissions in by_route.items():
        yield f"amounts to cluster-admin, as it can {route}: {spelled_some(permissions, 3)}"


@cache
def _route(held: Permission) -> str:
    rules = RuleSet(
        [Rule((held.verb,), (held.group,), (held.resource,), (held.name,) if held.name else None)]
    )
    return next(
        (route for route, scopes, probe in _PROBES if held.namespace in scopes and rules.covers(probe)), ""
    )
