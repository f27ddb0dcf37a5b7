"""An account's dangerous rights, with the binding that gives each."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from tokenherd.model.kinds import RBAC_GROUP
from tokenherd.model.permissions import Permission, Subject
from tokenherd.preflight.rbac.access import BindingIndex, Bound
from tokenherd.preflight.rbac.evaluator import RuleSet
from tokenherd.preflight.rbac.objects import Rbac, RoleKey, Rule, texts
from tokenherd.preflight.report.cluster_admin import route_to_admin


class Risk(Struct, frozen=True, rename="camel"):
    allows: str  # In words, such as "read Secrets".
    verb: str  # With the next three, one permission that is enough for it.
    api_group: str
    resource: str
    resource_name: str
    namespace: str  # Empty: in the whole cluster.
    binding: str
    role: str
    cluster_admin: bool  # It amounts to that.

    def __str__(self) -> str:
        return f"{self.allows} {f'in {self.namespace}' if self.namespace else 'cluster-wide'}"


class _Right(NamedTuple):
    allows: str
    rule: Rule  # Any one of its permissions is enough.
    namespaced: bool = True  # A RoleBinding can give it.
    by_name: bool = False  # It is dangerous even for named objects only.


def _rule(verbs: str, group: str, resources: str) -> Rule:
    return Rule(tuple(verbs.split()), (group,), tuple(resources.split()))


_WRITE = "create patch update"
_ANYTHING = "do anything"
_WEBHOOKS = "mutatingwebhookconfigurations validatingwebhookconfigurations"
# Kubernetes' own list of the rights that allow an escalation, and pods/exec.
_RIGHTS = (
    _Right(_ANYTHING, _rule("*", "*", "*")),
    _Right("escalate roles", _rule("escalate", RBAC_GROUP, "clusterroles"), False, True),
    _Right("escalate roles", _rule("escalate", RBAC_GROUP, "roles"), by_name=True),
    _Right("bind roles", _rule("bind", RBAC_GROUP, "clusterroles roles"), by_name=True),
    _Right("impersonate", _rule("impersonate", "", "users groups"), False, True),
    _Right("impersonate", _rule("impersonate", "", "serviceaccounts"), by_name=True),
    _Right("mint tokens", _rule("create", "", "serviceaccounts/token"), by_name=True),
    _Right("read Secrets", _rule("get list watch", "", "secrets")),
    _Right("run workloads", _rule("create", "", "pods replicationcontrollers")),
    _Right("run workloads", _rule(_WRITE, "apps", "deployments daemonsets statefulsets replicasets")),
    _Right("run workloads", _rule(_WRITE, "batch", "jobs cronjobs")),
    _Right("run commands in pods", _rule("create get", "", "pods/exec")),
    _Right("reach kubelets", _rule("create get", "", "nodes/proxy"), False, True),
    _Right("control admission", _rule(_WRITE, "admissionregistration.k8s.io", _WEBHOOKS), False),
    _Right(
        "approve certificates",
        _rule("update patch", "certificates.k8s.io", "certificatesigningrequests/approval"),
        False,
    ),
    _Right("create PersistentVolumes", _rule("create", "", "persistentvolumes"), False),
    _Right("relabel Namespaces", _rule("patch update", "", "namespaces"), by_name=True),
)


class DangerousRights:
    def __init__(self, rbac: Rbac) -> None:
        self._rbac = rbac
        self._index = BindingIndex(rbac)
        self._of_role: dict[tuple[RoleKey, bool], list[tuple[str, list[Permission]]]] = {}

    def of(self, subject: Subject) -> tuple[Risk, ...]:
        """The worst first."""
        risks = (risk for bound in self._index.of(subject) for risk in self._given_by(bound))
        return tuple(sorted(risks, key=lambda risk: not risk.cluster_admin))

    def _given_by(self, bound: Bound) -> Iterator[Risk]:
        namespace, role = bound.namespace, bound.role
        key = (role, bool(namespace))
        if key not in self._of_role:
            self._of_role[key] = _rights_in(self._rbac.rules(role), in_namespace=bool(namespace))
        for allows, permissions in self._of_role[key]:
            admin = [each for each in permissions if route_to_admin(each._replace(namespace=namespace))]
            _, group, resource, named, verb, _ = (admin or permissions)[0]
            yield Risk(allows, verb, group, resource, named, namespace, str(bound), str(role), bool(admin))


def danger_in(permission: Permission) -> str:
    """What one permission allows, in words. Empty if it is harmless."""
    namespace, group, resource, name, verb, url = permission
    rule = Rule((verb,), (group,), (resource,), (name,) if name else None)
    found = [] if url else _rights_in([rule], in_namespace=bool(namespace))
    return found[0][0] if found else ""


def _rights_in(rules: list[Rule], *, in_namespace: bool) -> list[tuple[str, list[Permission]]]:
    held, found = RuleSet(rules), defaultdict[str, list[Permission]](list)
    names = sorted({name for rule in rules for name in texts(rule.resource_names)})
    for right in (each for each in _RIGHTS if each.namespaced or not in_namespace):
        for permission in right.rule.permissions(""):
            named = (permission._replace(name=name) for name in names if right.by_name)
            if covered := [permission] if held.covers(permission) else list(filter(held.covers, named)):
                found[right.allows] += covered
        if _ANYTHING in found:
            return list(found.items())
    for rule in rules:
        lists = (texts(rule.api_groups), texts(rule.resources), texts(rule.verbs))
        if all(lists) and any("*" in each for each in lists):
            group, resource, verb = ("*" if "*" in each else each[0] for each in lists)
            name = next(iter(texts(rule.resource_names)), "")
            found["use a wildcard rule"].append(Permission("", group, resource, name, verb))
    return list(found.items())
