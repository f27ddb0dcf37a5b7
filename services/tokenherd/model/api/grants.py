"""What a ManagedToken grants, and where."""

from typing import Annotated

from msgspec import Meta, Struct, field

from tokenherd.model.api.fields import DnsLabel, about, checked
from tokenherd.model.api.selectors import BoundedSelector

RoleName = Annotated[
    str,
    Meta(min_length=1, max_length=253),
    checked(("self != '.' && self != '..' && !self.matches('[/%]')", "may not be . or .., or hold / or %")),
]
Word = Annotated[str, Meta(min_length=1, max_length=253)]
Words = Annotated[tuple[Word, ...], Meta(min_length=1)]

_ApiGroups = Annotated[
    tuple[Annotated[str, Meta(max_length=253)], ...],
    Meta(min_length=1),
    about('API groups, such as apps. The core group is "".'),
]
_Resources = Annotated[Words, about("Resources, such as deployments or pods/log.")]
_Verbs = Annotated[Words, about("Verbs, such as get or patch.")]
_ResourceNames = Annotated[tuple[Word, ...], about("Limits the rule to objects of these names.")]


class Rule(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """One RBAC rule. For nonResourceURLs, use an entry of bindings with clusterWide."""

    api_groups: _ApiGroups
    resources: _Resources
    verbs: _Verbs
    resource_names: _ResourceNames = ()


class BindingRule(Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    """One RBAC rule, for either resources or URLs."""

    api_groups: _ApiGroups = ()
    resources: _Resources = ()
    verbs: _Verbs
    resource_names: _ResourceNames = ()
    non_resource_urls: Annotated[Words, about("Paths, such as /metrics. They need clusterWide.")] = field(
        default=(), name="nonResourceURLs"
    )


_CheckedRule = Annotated[
    BindingRule,
    checked(
        (
            "has(self.nonResourceURLs) ? !(has(self.apiGroups) || has(self.resources) || "
            "has(self.resourceNames)) : has(self.apiGroups) && has(self.resources)",
            "set either apiGroups and resources, or nonResourceURLs",
        )
    ),
]


class Binding(Struct, frozen=True, rename="camel"):
    """Grants a Role, a ClusterRole or rules of its own. By default it does so in the account's namespace."""

    role: Annotated[RoleName | None, about("A Role in each namespace where this grants.")] = None
    cluster_role: Annotated[RoleName | None, about("A ClusterRole.")] = None
    rules: Annotated[
        tuple[_CheckedRule, ...],
        Meta(min_length=1, max_length=256),
        about("Permissions, in place of a role's name. tokenherd makes the Role or ClusterRole."),
    ] = ()
    namespace: Annotated[DnsLabel | None, about("Grant in this namespace.")] = None
    namespaces: Annotated[
        tuple[DnsLabel, ...], Meta(min_length=1, max_length=64), about("Grant in each of these namespaces.")
    ] = ()
    namespace_selector: Annotated[
        BoundedSelector | None,
        about("Grant in each namespace of the account's cluster, for as long as it matches. {} matches all."),
    ] = None
    cluster_wide: Annotated[bool, about("Grant on the whole cluster. Default: false.")] = False

    def places(self, account_namespace: str) -> tuple[str, ...]:
        """Where its author needs the right to grant. The empty name is the whole cluster."""
        if self.cluster_wide or self.namespace_selector:
            return ("",)
        return self.namespaces or (self.namespace or account_namespace,)


_CLUSTER_WIDE = "(has(self.clusterWide) && self.clusterWide)"
CheckedBinding = Annotated[
    Binding,
    checked(
        (
            "[has(self.role), has(self.clusterRole), has(self.rules)].exists_one(given, given)",
            "set exactly one of role, clusterRole and rules",
        ),
        (f"!({_CLUSTER_WIDE} && has(self.role))", "clusterWide needs a clusterRole or rules, not a role"),
        (
            f"size([{_CLUSTER_WIDE}, has(self.__namespace__), has(self.namespaces), "
            "has(self.namespaceSelector)].filter(given, given)) <= 1",
            "namespace, namespaces, namespaceSelector and clusterWide exclude each other",
        ),
        (
            f"{_CLUSTER_WIDE} || !has(self.rules) || self.rules.all(rule, !has(rule.nonResourceURLs))",
            "nonResourceURLs need clusterWide: true",
        ),
    ),
]
