"""Which watcher has the lease on each cluster. One record holds them all, so one write moves several."""

import math
from collections.abc import Mapping
from itertools import product
from typing import Annotated

from msgspec import Meta, Struct

from tokenherd.model.refs import LOCAL

MAX_WATCHERS = 256
MOVES_AT_ONCE = 5  # A cluster that moves is unwatched until it is listed, and lists delay each other.

_Watcher = Annotated[str, Meta(max_length=80)]


class Leases(Struct, frozen=True, omit_defaults=True):
    v: int
    # The clusters that each has credentials for, less those that only others reach.
    watchers: Annotated[dict[_Watcher, frozenset[str]], Meta(max_length=MAX_WATCHERS)] = {}
    holders: dict[str, str] = {}  # By cluster.
    leaving: frozenset[str] = frozenset()  # Watchers that are about to stop.

    def left_to_move(self, watcher: str) -> int:
        """Of its clusters besides the local one, how many could go to a watcher that stays."""
        able = [known for other, known in self.watchers.items() if other not in (watcher, *self.leaving)]
        held = (cluster for cluster, holder in self.holders.items() if holder == watcher and cluster != LOCAL)
        return sum(any(cluster in known for known in able) for cluster in held)


def spread(
    watchers: Mapping[str, frozenset[str]],
    holders: Mapping[str, str],
    *,
    hurry: bool,
    moves: int = MOVES_AT_ONCE,
    leaving: frozenset[str] = frozenset(),
) -> dict[str, str]:
    """Gives each cluster to a watcher that knows it, and makes so many moves towards an even spread.

    Without `hurry`, a new cluster waits until all know of it, or it would be moved again at once.
    """
    held: dict[str, set[str]] = {watcher: set() for watcher in sorted(watchers)}
    for cluster, holder in holders.items():
        if cluster in watchers.get(holder, ()):
            held[holder].add(cluster)

    def load(watcher: str) -> float:
        return math.inf if watcher in leaving else len(held[watcher])

    def move_one() -> bool:
        """Never the local cluster, since all repairs wait while that one is listed."""
        by_load = sorted(held, key=load)
        for giver, taker in product(reversed(by_load), by_load):
            if load(taker) + 1 < load(giver) and (movable := held[giver] & watchers[taker] - {LOCAL}):
                held[giver].remove(cluster := min(movable))
                held[taker].add(cluster)
                return True
        return False

    free = set[str]().union(*watchers.values()).difference(*held.values())
    for cluster in sorted(free, key=lambda cluster: (cluster != LOCAL, cluster)):
        able = [watcher for watcher in held if cluster in watchers[watcher]]
        if hurry or len(able) == len(held) or cluster in holders:
            held[min(able, key=load)].add(cluster)
    while moves and move_one():
        moves -= 1
    return {cluster: watcher for watcher, clusters in held.items() for cluster in clusters}
