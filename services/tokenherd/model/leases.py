"""Which watcher has the lease on each cluster. One record holds them all, so one write moves several."""

from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta, Struct

from tokenherd.model.refs import LOCAL

MAX_WATCHERS = 256

_Watcher = Annotated[str, Meta(max_length=80)]


class Leases(Struct, frozen=True):
    v: int
    # The clusters that each has credentials for, less those that only others reach.
    watchers: Annotated[dict[_Watcher, frozenset[str]], Meta(max_length=MAX_WATCHERS)] = {}
    holders: dict[str, str] = {}  # By cluster.


def spread(
    watchers: Mapping[str, frozenset[str]], holders: Mapping[str, str], *, hurry: bool
) -> dict[str, str]:
    """Gives each cluster to a watcher that knows it, evenly. A move costs a list, so it makes few.

    Without `hurry`, a new cluster waits until all know of it, or it would be moved again at once.
    """
    held: dict[str, set[str]] = {watcher: set() for watcher in sorted(watchers)}
    for cluster, holder in holders.items():
        if cluster in watchers.get(holder, ()):
            held[holder].add(cluster)
    free = set[str]().union(*watchers.values()).difference(*held.values())
    for cluster in sorted(free, key=lambda cluster: (cluster != LOCAL, cluster)):
        able = [watcher for watcher in held if cluster in watchers[watcher]]
        if hurry or len(able) == len(held):
            held[min(able, key=lambda watcher: len(held[watcher]))].add(cluster)
    while _move_one(held, watchers):
        pass
    return {cluster: watcher for watcher, clusters in held.items() for cluster in clusters}


def _move_one(held: dict[str, set[str]], watchers: Mapping[str, frozenset[str]]) -> bool:
    """Never the local cluster, since all repairs wait while that one is listed."""
    by_load = sorted(held, key=lambda watcher: len(held[watcher]))
    for giver in reversed(by_load):
        for taker in (each for each in by_load if len(held[each]) + 1 < len(held[giver])):
            if cluster := next(
                (each for each in held[giver] if each != LOCAL and each in watchers[taker]), None
            ):
                held[giver].remove(cluster)
                held[taker].add(cluster)
                return True
    return False
