"""The permissions that installing some objects requires, with any tool."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from tokenherd.model.kinds import RBAC_GROUP
from tokenherd.model.permissions import Kinds, Permission, Resource
from tokenherd.model.refs import is_dns_label
from tokenherd.model.text.yaml import Origin
from tokenherd.preflight.input.kinds import Definition, why_unknown, with_definitions
from tokenherd.preflight.input.manifests import Manifest
from tokenherd.preflight.limits import COMMAND, Limits
from tokenherd.preflight.rbac.aggregation import Aggregator, rules_of
from tokenherd.preflight.rbac.objects import Binding, Rbac, Role, RoleKey, Rule
from tokenherd.preflight.required.policies import Policy

_BY_NAME = ("get", "patch", "update", "delete")
_EVERYTHING = (Rule(("*",), ("*",), ("*",)), Rule(("*",), urls=("*",)))

Request = tuple[Permission, str]  # With the object that requires it.


class Placed(NamedTuple):
    """An object, with its resource and namespace resolved."""

    manifest: Manifest
    resource: Resource
    namespace: str
    name: str  # Empty with generateName.
    reads: Permission | None = None  # For an admission policy: its parameters.

    @property
    def is_namespace(self) -> bool:
        return self.resource.plural == "namespaces" and not self.resource.group

    @property
    def address(self) -> tuple[str, str, str, str]:
        """The same for every version of its kind."""
        return self.namespace, self.resource.group, self.resource.plural, self.name

    def request(self, verb: str) -> Permission:
        """A request for the object by name. For a Namespace, RBAC counts it as inside that namespace."""
        return Permission(self.name if self.is_namespace else self.namespace, *self.address[1:], verb)

    def __str__(self) -> str:
        name = self.name or f"{self.manifest.metadata.generate_name}*"
        within = f"{self.namespace}/" if self.namespace else ""
        return f"{self.manifest.kind} {within}{name}"


class Grant(NamedTuple):
    """A role or a binding. Writing it takes the `waivers` (`escalate` or `bind`), or else all its rules."""

    origin: Origin
    because: str
    namespace: str
    waivers: Sequence[Permission]
    rules: Sequence[Rule] | None  # None: they are not known, so the waivers are required.
    warning: str = ""  # Applies without the waivers.

    def permissions(self) -> Iterator[Permission]:
        return chain.from_iterable(rule.permissions(self.namespace) for rule in self.rules or ())


class Required(NamedTuple):
    requests: list[Request]
    grants: list[Grant]
    warnings: list[str]


def definitions_in(manifests: Iterable[Manifest]) -> list[Definition]:
    return [each.body for each in manifests if isinstance(each.body, Definition)]


def place(manifests: Sequence[Manifest], default_namespace: str, kinds: Kinds) -> list[Placed]:
    kinds = with_definitions(kinds, definitions_in(manifests))
    policies = {
        each.metadata.name or "": each.body
        for each in manifests
        if isinstance(each.body, Policy) and not each.kind.endswith("Binding")
    }
    bundle = []
    for each in manifests:
        resource = kinds.served.get(each.api_version, {}).get(each.kind)
        if resource is None:
            raise each.origin.error(why_unknown(kinds, each.api_version, each.kind))
        namespace = (each.metadata.namespace or default_namespace) if resource.namespaced else ""
        if resource.namespaced and not is_dns_label(namespace):
            raise each.origin.error(f"{namespace!r} is not a valid name for a namespace")
        reads = each.body.to_read(kinds, policies) if isinstance(each.body, Policy) else None
        bundle.append(Placed(each, resource, namespace, each.metadata.name or "", reads))
    return bundle


def roles_named_by(bundle: Iterable[Placed]) -> set[RoleKey]:
    """All of a cluster's roles that `required_by` looks up by name."""
    return {
        body.role(each.namespace) if isinstance(body, Binding) else RoleKey(each.namespace, each.name)
        for each in bundle
        if isinstance(body := each.manifest.body, Role | Binding)
    }


def as_replaced(cluster: Rbac, bundle: Iterable[Placed], dropped: Sequence[Placed] = ()) -> Rbac:
    """The cluster's RBAC once the install has overwritten or deleted some. What it adds is left out."""
    after = cluster.copy() if dropped else cluster
    for each in dropped:
        if isinstance(each.manifest.body, Role):
            after.roles.pop(RoleKey(each.namespace, each.name), None)
        elif isinstance(each.manifest.body, Binding):
            after.bindings.pop((each.namespace, each.name), None)
    for each in bundle:
        body, key = each.manifest.body, (each.namespace, each.name)
        # The controller writes an aggregating role's rules.
        if (isinstance(body, Role) and key in cluster.roles and not body.selectors) or (
            isinstance(body, Binding) and key in cluster.bindings
        ):
            after = cluster.copy() if after is cluster else after
            after.add(each.namespace, body)
    return after


def required_by(bundle: Sequence[Placed], cluster: Rbac, limits: Limits = COMMAND) -> Required:
    return Required(
        [request for each in bundle for request in _requests(each)],
        list(_grants(bundle, cluster, limits)),
        [each.manifest.warning for each in bundle if each.manifest.warning],
    )


def _requests(placed: Placed) -> Iterator[Request]:
    because = str(placed)
    yield Permission(*placed.address[:3], "", "create"), because  # A POST has no name in its URL.
    for verb in _BY_NAME:
        yield placed.request(verb), because
    if placed.reads:
        yield placed.reads, because


def _grants(bundle: Sequence[Placed], cluster: Rbac, limits: Limits) -> Iterator[Grant]:
    own = [
        (RoleKey(each.namespace, each.name), body)
        for each in bundle
        if isinstance(body := each.manifest.body, Role)
    ]
    if not any(isinstance(each.manifest.body, Role | Binding) for each in bundle):
        return
    # When a binding is made, its role may be as it was or as the bundle leaves it.
    versions = defaultdict[RoleKey, list[Role]](list)
    for key, role in chain(cluster.roles.items(), own):
        versions[key].append(role)
    aggregator = Aggregator(chain(cluster.roles.items(), own), limits)
    bound_rules: dict[RoleKey, list[Rule]] = {}
    existing = set(cluster.roles) | cluster.hidden
    for placed in bundle:
        body = placed.manifest.body
        if isinstance(body, Role):
            key = RoleKey(placed.namespace, placed.name)
            yield _role_grant(placed, body, cluster.roles.get(key))
            existing.add(key)
        elif isinstance(body, Binding):
            key = body.role(placed.namespace)
            if key in versions and key not in bound_rules:
                bound_rules[key] = rules_of(aggregator.reached_from(*versions[key]))
            yield _binding_grant(placed, key, bound_rules.get(key), key in existing)


def _role_grant(placed: Placed, role: Role, stored: Role | None) -> Grant:
    # An update is authorised with the role's name, and a create without it.
    names = (placed.name,) if stored else ("", placed.name)
    waivers = [
        Permission(placed.namespace, RBAC_GROUP, placed.resource.plural, name, "escalate") for name in names
    ]
    aggregates = not placed.namespace and (role.selectors or (stored and stored.selectors))
    rules = [*(role.rules or ()), *(_EVERYTHING if aggregates else ())]
    warning = (
        f"{placed} aggregates other roles: that takes `escalate` or every permission" if aggregates else ""
    )
    return Grant(placed.manifest.origin, str(placed), placed.namespace, waivers, rules, warning)


def _binding_grant(placed: Placed, role: RoleKey, rules: list[Rule] | None, may_exist: bool) -> Grant:
    waiver = Permission(placed.namespace, RBAC_GROUP, role.resource, role.name, "bind")
    warning = ""
    if rules is None:
        why = "could not be read" if may_exist else "exists neither in the cluster nor in the manifests"
        warning = f"{role} {why}, so only `bind` is sure to let {placed} through"
    elif not may_exist:
        warning = f"{placed} comes before {role}: put the role first, or kubectl has to apply them twice"
    return Grant(placed.manifest.origin, str(placed), placed.namespace, [waiver], rules, warning)
