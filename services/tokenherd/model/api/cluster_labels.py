"""The labels of the registered clusters, as a source selects by them."""

from msgspec import Struct

from tokenherd.model.api import selectors
from tokenherd.model.api.selectors import Selector
from tokenherd.model.kinds import cluster_state
from tokenherd.model.marks import PREFIX
from tokenherd.model.text import versioned_json
from tokenherd.model.text.names import fingerprint

EVERY_CLUSTER = cluster_state("*")  # As a dependency, it changes when any cluster's labels do.
LEAVING = PREFIX + "leaving"  # An annotation that `cluster remove` puts on the registration Secret.


class ClusterSelection(Struct, frozen=True):
    """A cluster in neither is not registered, or its labels cannot be told. What it has must stay."""

    matching: dict[str, dict[str, str]] = {}  # The labels of each, by name.
    excluded: frozenset[str] = frozenset()


class ClusterLabels(Struct, frozen=True):
    by_name: dict[str, dict[str, str]] = {}
    leaving: tuple[str, ...] = ()  # They match no selector.

    def select(self, selector: Selector) -> ClusterSelection:
        matching = {name: has for name, has in self.by_name.items() if selectors.selects(selector, has)}
        return ClusterSelection(matching, frozenset(self.by_name.keys() - matching).union(self.leaving))

    @property
    def version(self) -> str:
        return fingerprint(versioned_json.dump(self)) if self.by_name or self.leaving else ""
