"""What one subject may do, decided as the API server's RBAC authoriser decides it."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from tokenherd.model.permissions import ACCOUNT_PREFIX, Permission, Subject
from tokenherd.preflight.rbac import Member, Rbac, RoleKey, Rule, texts


class _Held(NamedTuple):
    verbs: frozenset[str]
    groups: frozenset[str]
    names: frozenset[str]  # Empty: every name.


class RuleSet:
    """Rules, indexed so that a question costs the same however many are about other things."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self._by_resource = defaultdict[str, list[_Held]](list)
        self._urls = defaultdict[str, set[str]](set)  # By verb.
        self._names: dict[tuple[str, str, str], set[str] | None] = {}
        for rule in rules:
            held = _Held(
                *(frozenset(texts(each)) for each in (rule.verbs, rule.api_groups, rule.resource_names))
            )
            for resource in set(texts(rule.resources)):
                self._by_resource[resource].append(held)
            for verb in held.verbs if rule.urls else ():
                self._urls[verb].update(texts(rule.urls))

    def covers(self, wanted: Permission, *, is_request: bool = False) -> bool:
        if wanted.url:
            return any(
                url == wanted.url or (url.endswith("*") and wanted.url.startswith(url.rstrip("*")))
                for verb in (wanted.verb, "*")
                for url in self._urls.get(verb, ())
            )
        key = (wanted.group, wanted.resource, wanted.verb)
        if key not in self._names:
            self._names[key] = self._names_for(*key)
        names = self._names[key]
        # The name "" matches a request without a name, but does not cover a rule without names.
        return names is None or (wanted.name in names and (is_request or bool(wanted.name)))

    def _names_for(self, group: str, resource: str, verb: str) -> set[str] | None:
        """None: every name."""
        _, slash, subresource = resource.partition("/")
        names: set[str] = set()
        for spelling in (resource, "*", f"*/{subresource}") if slash else (resource, "*"):
            for held in self._by_resource.get(spelling, ()):
                if (verb in held.verbs or "*" in held.verbs) and (group in held.groups or "*" in held.groups):
                    if not held.names:
                        return None
                    names |= held.names
        return names


class Rights:
    """Those that the subject has `now`, and keeps `afterwards`: an install can take away its own rights."""

    def __init__(self, subject: Subject, now: Rbac, afterwards: Rbac | None = None) -> None:
        self._is_master = "system:masters" in subject.groups
        self._now = _by_namespace(subject, now)
        self._afterwards = (
            _by_namespace(subject, afterwards) if afterwards and afterwards is not now else None
        )

    def allows(self, request: Permission) -> bool:
        """Whether such a request would be authorised."""
        return self._has(request._replace(namespace="") if request.url else request, is_request=True)

    def holds(self, permission: Permission) -> bool:
        """Whether the subject may hand it on to others, with neither `escalate` nor `bind`."""
        return self._has(permission, is_request=False)

    def loses(self, permission: Permission) -> bool:
        if self._afterwards is None:
            return False
        return _covers(self._now, permission, False) and not _covers(self._afterwards, permission, False)

    def _has(self, wanted: Permission, *, is_request: bool) -> bool:
        return self._is_master or (
            _covers(self._now, wanted, is_request)
            and (self._afterwards is None or _covers(self._afterwards, wanted, is_request))
        )


def _by_namespace(subject: Subject, rbac: Rbac) -> dict[str, RuleSet]:
    bound = defaultdict[str, set[RoleKey]](set)
    for (namespace, _), binding in rbac.bindings.items():
        for member in binding.subjects or ():
            if _is(subject, member, namespace) and (role := binding.role(namespace)) in rbac.roles:
                bound[namespace].add(role)
    # Namespaces that bind the same roles share an index.
    rule_sets = {
        roles: RuleSet(rule for role in roles for rule in rbac.roles[role].rules or ())
        for roles in set(map(frozenset, bound.values()))
    }
    return {namespace: rule_sets[frozenset(roles)] for namespace, roles in bound.items()}


def _covers(scopes: dict[str, RuleSet], wanted: Permission, is_request: bool) -> bool:
    for scope in ("", wanted.namespace) if wanted.namespace else ("",):
        if (rules := scopes.get(scope)) and rules.covers(wanted, is_request=is_request):
            return True
    return False


def _is(subject: Subject, member: Member, binding_namespace: str) -> bool:
    if member.kind == "Group":
        return member.name in subject.groups
    if member.kind == "ServiceAccount":
        namespace = member.namespace or binding_namespace
        return bool(namespace) and subject.user == f"{ACCOUNT_PREFIX}{namespace}:{member.name}"
    return member.kind == "User" and bool(subject.user) and member.name == subject.user
