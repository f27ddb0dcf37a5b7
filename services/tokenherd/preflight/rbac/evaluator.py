"""What one subject may do, decided as the API server's RBAC authoriser decides it."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from tokenherd.model.permissions import ACCOUNT_PREFIX, Permission, Subject
from tokenherd.preflight.limits import COMMAND, Comparisons, Limits
from tokenherd.preflight.rbac.objects import BindingSubject, Rbac, RoleKey, Rule, texts


class _IndexedRule(NamedTuple):
    verbs: frozenset[str]
    groups: frozenset[str]
    names: frozenset[str]  # Empty: every name.


def resource_patterns(resource: str) -> tuple[str, ...]:
    """What a rule can list to cover the resource."""
    _, slash, subresource = resource.partition("/")
    return (resource, "*", f"*/{subresource}") if slash else (resource, "*")


class RuleSet:
    """Rules, indexed so that a check costs the same however many are about other things."""

    def __init__(self, rules: Iterable[Rule], comparisons: Comparisons | None = None) -> None:
        self._comparisons = comparisons or Comparisons()
        self._by_resource = defaultdict[str, list[_IndexedRule]](list)
        self._urls: list[tuple[frozenset[str], str]] = []  # Each with its verbs.
        self._names: dict[tuple[str, str, str], list[frozenset[str]]] = {}
        for rule in rules:
            self._comparisons.count(1 + len(rule.words()))
            held = _IndexedRule(
                *(frozenset(texts(each)) for each in (rule.verbs, rule.api_groups, rule.resource_names))
            )
            for resource in set(texts(rule.resources)):
                self._by_resource[resource].append(held)
            self._urls += ((held.verbs, url) for url in texts(rule.urls))

    def covers(self, wanted: Permission, *, is_request: bool = False) -> bool:
        if wanted.url:
            self._comparisons.count(len(self._urls))
            return any(
                url == wanted.url or (url.endswith("*") and wanted.url.startswith(url.rstrip("*")))
                for verbs, url in self._urls
                if wanted.verb in verbs or "*" in verbs
            )
        key = (wanted.group, wanted.resource, wanted.verb)
        if key not in self._names:
            self._names[key] = self._names_for(*key)
        self._comparisons.count(len(self._names[key]))
        # The name "" matches a request without a name, but does not cover a rule without names.
        by_name = is_request or bool(wanted.name)
        return any(not names or (by_name and wanted.name in names) for names in self._names[key])

    def _names_for(self, group: str, resource: str, verb: str) -> list[frozenset[str]]:
        names = []
        for pattern in resource_patterns(resource):
            self._comparisons.count(len(rules := self._by_resource.get(pattern, ())))
            for held in rules:
                if (verb in held.verbs or "*" in held.verbs) and (group in held.groups or "*" in held.groups):
                    if not held.names:
                        return [held.names]
                    names.append(held.names)
        return names


class _BoundRules:
    """A subject's rules in each namespace. Only the namespaces that are asked about are indexed."""

    def __init__(self, subject: Subject, rbac: Rbac, comparisons: Comparisons) -> None:
        self._rbac, self._comparisons = rbac, comparisons
        bound = defaultdict[str, set[RoleKey]](set)
        for (namespace, _), binding in rbac.bindings.items():
            for member in binding.subjects or ():
                if matches(subject, member, namespace) and (role := binding.role(namespace)) in rbac.roles:
                    bound[namespace].add(role)
        self._roles = {namespace: frozenset(roles) for namespace, roles in bound.items()}
        self._indexes: dict[frozenset[RoleKey], RuleSet] = {}  # Namespaces with the same roles share one.

    def covers(self, wanted: Permission, *, is_request: bool = False) -> bool:
        namespaces = ("", wanted.namespace) if wanted.namespace else ("",)
        for roles in filter(None, map(self._roles.get, namespaces)):
            if roles not in self._indexes:
                rules = (rule for role in roles for rule in self._rbac.roles[role].rules or ())
                self._indexes[roles] = RuleSet(rules, self._comparisons)
            if self._indexes[roles].covers(wanted, is_request=is_request):
                return True
        return False


class Evaluator:
    """The permissions that the subject has `now` and keeps `afterwards`: an install can remove its own."""

    def __init__(
        self, subject: Subject, now: Rbac, afterwards: Rbac | None = None, limits: Limits = COMMAND
    ) -> None:
        self._is_master, comparisons = "system:masters" in subject.groups, Comparisons(limits)
        self._now = _BoundRules(subject, now, comparisons)
        self._afterwards = (
            _BoundRules(subject, afterwards, comparisons) if afterwards and afterwards is not now else None
        )
        # What access reviews add. Any authoriser can allow a request, but only RBAC lets one grant it.
        self.allowed_by_review: set[Permission] = set()
        self.held_by_review: set[Permission] = set()

    def allows(self, request: Permission) -> bool:
        """Whether such a request would be authorised."""
        if request in self.allowed_by_review:
            return True
        return self._has(request._replace(namespace="") if request.url else request, is_request=True)

    def holds(self, permission: Permission) -> bool:
        """Whether the subject may grant it to others, with neither `escalate` nor `bind`."""
        return permission in self.held_by_review or self._has(permission, is_request=False)

    def loses(self, permission: Permission) -> bool:
        """Whether the install takes it away."""
        if self._afterwards is None:
            return False
        return self._now.covers(permission) and not self._afterwards.covers(permission)

    def _has(self, wanted: Permission, *, is_request: bool) -> bool:
        return self._is_master or (
            self._now.covers(wanted, is_request=is_request)
            and (self._afterwards is None or self._afterwards.covers(wanted, is_request=is_request))
        )


def matches(subject: Subject, member: BindingSubject, binding_namespace: str) -> bool:
    if member.kind == "Group":
        return member.name in subject.groups
    if member.kind == "ServiceAccount":
        namespace = member.namespace or binding_namespace
        return bool(namespace) and subject.user == f"{ACCOUNT_PREFIX}{namespace}:{member.name}"
    return member.kind == "User" and bool(subject.user) and member.name == subject.user
