"""Roles and bindings, with only the fields that decide a permission."""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import Literal, NamedTuple, Self

import msgspec
from msgspec import Struct, field
from msgspec.structs import astuple

from tokenherd.model.objects import Json
from tokenherd.model.permissions import Permission

# Go reads a null in a list or a map of strings as "". A bare `-` for the core group is common.
Texts = tuple[str | None, ...] | None
Labels = dict[str, str | None] | None


def texts(values: Texts) -> list[str]:
    return [value or "" for value in values or ()]


class Metadata(Struct, rename="camel"):
    name: str | None = None
    generate_name: str | None = None
    namespace: str | None = None
    uid: str | None = None
    labels: Labels = None
    annotations: Labels = None
    finalizers: Texts = None


class Rule(Struct, frozen=True, rename="camel"):
    verbs: Texts = None
    api_groups: Texts = None
    resources: Texts = None
    resource_names: Texts = None
    urls: Texts = field(default=None, name="nonResourceURLs")

    def words(self) -> list[str]:
        return [word or "" for values in astuple(self) for word in values or ()]

    def size(self) -> int:
        """How many permissions it grants."""
        targets = len(self.api_groups or ()) * len(self.resources or ()) * len(self.resource_names or [""])
        return len(self.verbs or ()) * (targets + len(self.urls or ()))

    def permissions(self, namespace: str) -> Iterator[Permission]:
        verbs, names = texts(self.verbs), texts(self.resource_names) or [""]
        for parts in product(texts(self.api_groups), texts(self.resources), names, verbs):
            yield Permission(namespace, *parts)
        for url, verb in product(texts(self.urls), verbs):
            yield Permission(namespace, "", "", "", verb, url)


class _Requirement(Struct):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: Texts = None

    def holds_for(self, labels: dict[str, str]) -> bool:
        if self.operator in ("In", "NotIn"):
            return (labels.get(self.key) in texts(self.values)) == (self.operator == "In")
        return (self.key in labels) == (self.operator == "Exists")


class Selector(Struct, rename="camel"):
    match_labels: Labels = None
    match_expressions: list[_Requirement] | None = None

    def size(self) -> int:
        expressions = self.match_expressions or ()
        return 1 + len(self.match_labels or ()) + sum(1 + len(each.values or ()) for each in expressions)

    def selects(self, labels: dict[str, str]) -> bool:
        return all(
            labels.get(key) == (value or "") for key, value in (self.match_labels or {}).items()
        ) and all(requirement.holds_for(labels) for requirement in self.match_expressions or ())


class _Aggregation(Struct, rename="camel"):
    cluster_role_selectors: list[Selector] | None = None


class Role(Struct, rename="camel"):
    """A ClusterRole too."""

    metadata: Metadata
    rules: list[Rule] | None = None
    aggregation_rule: _Aggregation | None = None

    @property
    def selectors(self) -> list[Selector]:
        return (self.aggregation_rule and self.aggregation_rule.cluster_role_selectors) or []


class RoleKey(NamedTuple):
    namespace: str  # Empty for a ClusterRole.
    name: str

    @property
    def resource(self) -> str:
        return "roles" if self.namespace else "clusterroles"

    def __str__(self) -> str:
        return f"Role {self.namespace}/{self.name}" if self.namespace else f"ClusterRole {self.name}"


class _RoleRef(Struct):
    kind: Literal["Role", "ClusterRole"]
    name: str


class BindingSubject(Struct):
    kind: str
    name: str
    namespace: str | None = None


class Binding(Struct, rename="camel"):
    """A ClusterRoleBinding too."""

    metadata: Metadata
    role_ref: _RoleRef
    subjects: list[BindingSubject] | None = None

    def role(self, namespace: str) -> RoleKey:
        return RoleKey(namespace if self.role_ref.kind == "Role" else "", self.role_ref.name)


RBAC_KINDS: dict[str, type[Role | Binding]] = {
    "Role": Role,
    "ClusterRole": Role,
    "RoleBinding": Binding,
    "ClusterRoleBinding": Binding,
}


class Rbac:
    """Objects by namespace and name. The namespace of a cluster-wide one is empty."""

    def __init__(self) -> None:
        self.roles: dict[RoleKey, Role] = {}
        self.bindings: dict[tuple[str, str], Binding] = {}
        # Roles that may exist, though they could not be read.
        self.hidden: set[RoleKey] = set()

    @classmethod
    def of(cls, objects: Iterable[Json]) -> Self:
        """From objects as an API server stores them."""
        rbac = cls()
        for each in objects:
            body = msgspec.convert(each, RBAC_KINDS[each["kind"]])
            rbac.add(body.metadata.namespace or "", body)
        return rbac

    def rules(self, key: RoleKey) -> list[Rule]:
        """A binding can name a role that does not exist, which grants nothing."""
        role = self.roles.get(key)
        return (role.rules or []) if role else []

    def copy(self) -> Self:
        other = type(self)()
        other.roles, other.bindings, other.hidden = dict(self.roles), dict(self.bindings), set(self.hidden)
        return other

    def add(self, namespace: str, body: Role | Binding) -> None:
        name = body.metadata.name or f"{body.metadata.generate_name}%{id(body)}"  # No real name has a %.
        if isinstance(body, Role):
            self.roles[RoleKey(namespace, name)] = body
        else:
            self.bindings[namespace, name] = body
