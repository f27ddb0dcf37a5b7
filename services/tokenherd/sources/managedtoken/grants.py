"""From a ManagedToken's `rules` and `bindings` to Roles and bindings."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import msgspec

from tokenherd.model.api import selectors
from tokenherd.model.api.grants import Binding, BindingRule, Rule
from tokenherd.model.api.managedtoken import Spec
from tokenherd.model.api.selectors import Selector
from tokenherd.model.events.reasons import Problem, Reason
from tokenherd.model.events.types import Grant
from tokenherd.model.objects import Json
from tokenherd.model.refs import Ref
from tokenherd.model.text.names import fit
from tokenherd.planning.desired import InvalidOwner, Rbac
from tokenherd.planning.objects.rbac import account_subject, binding, role_with_binding

Matching = Callable[[Selector, str], Iterable[str]]  # The namespaces that a selector picks on a cluster.


def rbac_stem(installation: str, owner: Ref) -> str:
    """No part holds a colon, so no two owners and no two installations share a name."""
    prefix = "tokenherd" if installation == "default" else f"tokenherd-{installation}"
    return f"{prefix}:{owner.namespace}:{owner.name}"


def own_role_names(stem: str) -> tuple[str, str]:
    """Of the roles for `rules`, and for the rules in `bindings`."""
    return fit(stem), fit(f"{stem}:rules")


class Grants:
    def __init__(self, stem: str, account: Ref, spec: Spec, matching: Matching) -> None:
        self._account, self._matching, self._subjects = account, matching, [account_subject(account)]
        self.objects: dict[Ref, Rbac] = {}
        self.by_binding: dict[Ref, Grant] = {}
        self.problems: list[Problem] = []
        for_rules, for_bindings = own_role_names(stem)
        if spec.rules:
            self._add_role(account.namespace, for_rules, _as_stored(spec.rules))
        # The entries share one role in each place, so that its name does not depend on their order.
        inline: defaultdict[str, list[Json]] = defaultdict(list)
        for index, item in enumerate(spec.bindings):
            role, rules = _role_of(item), _as_stored(item.rules)
            for namespace in self._places(f"spec.bindings[{index}]", item):
                if role:
                    self._add_binding(namespace, fit(f"{stem}:{role[0].lower()}:{role[1]}"), role)
                else:
                    inline[namespace] += rules
        for namespace, rules in inline.items():
            self._add_role(namespace, for_bindings, rules)

    def _places(self, path: str, item: Binding) -> Iterable[str]:
        if item.cluster_wide or item.namespace_selector is None:
            return dict.fromkeys(item.places(self._account.namespace))
        if fault := selectors.fault_in(item.namespace_selector):
            self.problems.append(Problem(Reason.INVALID, path, f"{path} grants nothing: {fault}."))
            return ()
        return self._matching(item.namespace_selector, self._account.cluster)

    def _add_role(self, namespace: str, name: str, rules: list[Json]) -> None:
        ref = Ref(self._account.cluster, "Role" if namespace else "ClusterRole", namespace, name)
        role, bound = role_with_binding(ref, rules, self._subjects)
        self.objects |= {role.ref: role, bound.ref: bound}
        self.by_binding[bound.ref] = Grant(ref.kind, name, namespace or None, rules)

    def _add_binding(self, namespace: str, name: str, role: tuple[str, str]) -> None:
        bound = binding(self._account.cluster, namespace, name, role, self._subjects)
        self.objects[bound.ref] = bound
        self.by_binding[bound.ref] = Grant(*role, namespace or None)


def _role_of(item: Binding) -> tuple[str, str] | None:
    """Its kind and name. None for an entry with rules of its own."""
    if sum(map(bool, (item.role, item.cluster_role, item.rules))) != 1 or (item.role and item.cluster_wide):
        raise InvalidOwner(
            "Each of spec.bindings needs one of a clusterRole, rules, or a role without clusterWide."
        )
    if item.cluster_role:
        return "ClusterRole", item.cluster_role
    return ("Role", item.role) if item.role else None


def _as_stored(rules: Sequence[Rule | BindingRule]) -> list[Json]:
    return msgspec.json.decode(msgspec.json.encode(rules), type=list[Json]) if rules else []
