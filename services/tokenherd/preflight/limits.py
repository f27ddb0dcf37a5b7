"""How much input and work one check may take. Each limit holds for all of its files together."""

from typing import NamedTuple

from tokenherd.model.text.yaml import InvalidInput

MAX_WORD = 1024  # Characters in a rule's verb, group, resource, name or URL.


class Limits(NamedTuple):
    size: int  # In bytes. This and `values` count what aliases expand to.
    values: int
    objects: int
    granted: int  # A rule multiplies its four lists, so a small file can grant billions of permissions.
    comparisons: int


COMMAND = Limits(128 * 2**20, 5_000_000, 500_000, 2_000_000, 200_000_000)
# The gate runs in a reconciler, on anyone's ConfigMap.
GATE = Limits(4 * 2**20, 200_000, 5_000, 100_000, 1_000_000)


class Comparisons:
    """Limits how often rules are compared with permissions, or selectors with roles. Both are quadratic."""

    def __init__(self, limits: Limits = COMMAND) -> None:
        self._limit, self._made = limits.comparisons, 0

    def count(self, number: int) -> None:
        self._made += number
        if self._made > self._limit:
            raise InvalidInput(f"the rules and selectors involved take more than {self._limit:,} comparisons")
