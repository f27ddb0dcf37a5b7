"""The rules that reach a subject, each with the binding that brings it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

from msgspec import Struct, field
from msgspec.structs import astuple, replace

from tokenherd.model.errors import TokenherdError
from tokenherd.model.permissions import ACCOUNT_PREFIX, Kinds, Permission, Subject
from tokenherd.preflight.rbac.evaluator import RuleSet
from tokenherd.preflight.rbac.objects import Rbac, RoleKey, Rule, texts

# RBAC gives rights on these, which no API serves.
_UNSERVED = (("", "users"), ("", "groups"), ("certificates.k8s.io", "signers"))


class Bound(NamedTuple):
    namespace: str  # Empty for a ClusterRoleBinding.
    name: str
    role: RoleKey
    group: str  # By which it applies, if it does not name the subject itself.

    def __str__(self) -> str:
        return (
            f"RoleBinding {self.namespace}/{self.name}"
            if self.namespace
            else f"ClusterRoleBinding {self.name}"
        )


class BindingIndex:
    """By subject, so that asking about each account of a cluster stays linear."""

    def __init__(self, rbac: Rbac) -> None:
        self._bindings = defaultdict[tuple[str, str], list[tuple[str, str, RoleKey]]](list)
        for (namespace, name), binding in rbac.bindings.items():
            for member in binding.subjects or ():
                key = (member.kind, member.name)
                if member.kind == "ServiceAccount":
                    key = ("User", f"{ACCOUNT_PREFIX}{member.namespace or namespace}:{member.name}")
                self._bindings[key].append((namespace, name, binding.role(namespace)))

    def of(self, subject: Subject) -> list[Bound]:
        found = {
            binding: group for group in subject.groups for binding in self._bindings.get(("Group", group), ())
        }
        found |= dict.fromkeys(self._bindings.get(("User", subject.user), ()), "")
        return sorted(Bound(*binding, group) for binding, group in found.items())


class BoundRule(Struct, frozen=True, rename="camel"):
    namespace: str  # Empty: in the whole cluster.
    verbs: list[str]
    api_groups: list[str]
    resources: list[str]
    resource_names: list[str]
    urls: list[str] = field(name="nonResourceURLs")
    binding: str
    role: str
    group: str

    @classmethod
    def of(cls, bound: Bound, rule: Rule) -> Self:
        verbs, groups, resources, names, urls = map(texts, astuple(rule))
        return cls(
            bound.namespace, verbs, groups, resources, names, urls, str(bound), str(bound.role), bound.group
        )


class Question(NamedTuple):
    """An empty field asks for any."""

    namespace: str = ""
    resource: str = ""  # As kubectl takes it: pods/exec, deployments.apps.
    name: str = ""
    verb: str = ""


class Access:
    def __init__(
        self, rbac: Rbac, kinds: Kinds, question: Question, words: Iterable[tuple[str, str, str]] = ()
    ) -> None:
        """`words` has the other names of resources, each with the group and the plural."""
        self._rbac, self._index, self._question = rbac, BindingIndex(rbac), question
        served = [each for by_kind in kinds.served.values() for each in by_kind.values()]
        # A request for a Namespace by name is authorised in that namespace.
        self._in_namespace = {
            (each.group, each.plural): each.namespaced or each.plural == "namespaces" for each in served
        }
        self._words = {
            *words,
            *((plural, group, plural) for group, plural in (*self._in_namespace, *_UNSERVED)),
        }
        self._asked = self._resolved(question.resource) if question.resource else []
        self._of_role: dict[tuple[RoleKey, bool], list[Rule]] = {}

    def of(self, subject: Subject) -> list[BoundRule]:
        """Those that answer the question. What every account has comes last."""
        bindings = sorted(self._index.of(subject), key=lambda bound: _breadth(bound.group))
        return [
            BoundRule.of(bound, rule)
            for bound in bindings
            if not self._question.namespace or bound.namespace in ("", self._question.namespace)
            for rule in self._rules(bound.role, in_namespace=bool(bound.namespace))
        ]

    def _rules(self, key: RoleKey, *, in_namespace: bool) -> list[Rule]:
        if (key, in_namespace) not in self._of_role:
            rules = dict.fromkeys(self._rbac.rules(key))
            self._of_role[key, in_namespace] = [
                narrowed for rule in rules for narrowed in self._narrowed(rule, in_namespace)
            ]
        return self._of_role[key, in_namespace]

    def _narrowed(self, rule: Rule, in_namespace: bool) -> Iterator[Rule]:
        """The part of a rule that has an effect, and answers the question."""
        question, verbs = self._question, texts(rule.verbs)
        if question.verb:
            verbs = [question.verb] if {question.verb, "*"} & set(verbs) else []
        if not verbs:
            return
        rule, is_namespaced = replace(rule, verbs=tuple(verbs)), in_namespace or bool(question.namespace)
        if self._asked:
            held, names = RuleSet([rule]), (question.name,) if question.name else rule.resource_names
            for group, resource in self._asked:
                wanted = Permission("", group, resource, (names[0] or "") if names else "", verbs[0])
                if held.covers(wanted) and (not is_namespaced or self._is_in_namespace(group, resource)):
                    yield Rule(rule.verbs, (group,), (resource,), names)
        elif not is_namespaced:
            yield rule
        elif resources := tuple(
            resource
            for resource in texts(rule.resources)
            # What the cluster does not serve may be a right all the same, but only where it is bound.
            if any(self._is_in_namespace(group, resource, in_namespace) for group in texts(rule.api_groups))
        ):
            yield replace(rule, resources=resources, urls=None)

    def _is_in_namespace(self, group: str, resource: str, if_unknown: bool = False) -> bool:
        plural = resource.partition("/")[0]
        if "*" not in (group, plural):
            return self._in_namespace.get((group, plural), if_unknown)
        matching = [
            is_in
            for key, is_in in self._in_namespace.items()
            if group in ("*", key[0]) and plural in ("*", key[1])
        ]
        return any(matching) if matching else if_unknown

    def _resolved(self, text: str) -> list[tuple[str, str]]:
        """Each group and resource that the text can mean. A typo must not read as "nobody"."""
        qualified, slash, subresource = text.lower().partition("/")
        name, dot, group = qualified.partition(".")
        found = {key[1:] for key in self._words if name == key[0] and (not dot or group == key[1])}
        if not found:
            raise TokenherdError(f"--resource: the cluster has no {qualified}; see `kubectl api-resources`")
        rules = (rule for role in self._rbac.roles.values() for rule in role.rules or ())
        if slash and not any(
            each.endswith(f"/{subresource}") for rule in rules for each in texts(rule.resources)
        ):
            raise TokenherdError(
                f"--resource: {subresource!r} is no known subresource; a name goes in --resource-name"
            )
        return sorted((group, plural + slash + subresource) for group, plural in found)


def _breadth(group: str) -> int:
    return {"": 0, "system:serviceaccounts": 2, "system:authenticated": 3}.get(group, 1)
