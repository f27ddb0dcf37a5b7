"""What the control plane puts into a ClusterRole that has an aggregationRule."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from tokenherd.preflight.limits import COMMAND, Comparisons, Limits
from tokenherd.preflight.rbac.objects import Rbac, Role, RoleKey, Rule


class Aggregator:
    def __init__(self, roles: Iterable[tuple[RoleKey, Role]], limits: Limits = COMMAND) -> None:
        self._comparisons = Comparisons(limits)
        self._all: list[tuple[Role, dict[str, str]]] = []
        self._by_label = defaultdict[tuple[str, str], list[tuple[Role, dict[str, str]]]](list)
        for role in (role for key, role in roles if not key.namespace):
            labels = {key: value or "" for key, value in (role.metadata.labels or {}).items()}
            self._all.append((role, labels))
            for label in labels.items():
                self._by_label[label].append((role, labels))

    def reached_from(self, *roles: Role) -> list[Role]:
        """These roles, those that they select, those that those select, and so on."""
        reached, seen = list(roles), {id(role) for role in roles}
        for role in reached:
            self._comparisons.count(sum(1 + len(rule.words()) for rule in role.rules or ()))
            for selected in self._selected_by(role):
                if id(selected) not in seen:
                    seen.add(id(selected))
                    reached.append(selected)
        return reached

    def _selected_by(self, role: Role) -> Iterator[Role]:
        for selector in role.selectors:
            labels = (selector.match_labels or {}).items()
            indexed = (self._by_label.get((key, value or ""), []) for key, value in labels)
            candidates = min(indexed, key=len, default=self._all)
            self._comparisons.count((1 + len(candidates)) * selector.size())
            yield from (candidate for candidate, labels in candidates if selector.selects(labels))


def rules_of(roles: Iterable[Role]) -> list[Rule]:
    return list(dict.fromkeys(rule for role in roles for rule in role.rules or ()))


def aggregate(rbac: Rbac) -> None:
    """For RBAC from files, which no controller has aggregated."""
    aggregator = Aggregator(rbac.roles.items())
    for key, role in list(rbac.roles.items()):
        if role.selectors and not key.namespace:
            # The controller overwrites such a role's own rules. In a cluster's dump, it wrote them.
            sources = (
                each for each in aggregator.reached_from(role) if each.metadata.uid or not each.selectors
            )
            rbac.roles[key] = replace(role, rules=rules_of(sources))
