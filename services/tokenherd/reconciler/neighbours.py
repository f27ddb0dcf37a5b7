"""Reading the owners of one namespace with one list, when several passes want theirs at once.

The list is sent only after each of them has asked, so it is as live as a read of their own.
"""

from dataclasses import dataclass, field

import anyio

from tokenherd.kube.cluster import Cluster
from tokenherd.kube.errors import KubeError
from tokenherd.model.kinds import KINDS
from tokenherd.model.refs import Ref
from tokenherd.model.snapshot import Snapshot

GATHERING_SECONDS = 0.005
FEWEST_ASKING = 4
MOST_LISTED = 50
LISTED_FOR_A_READ = 8  # So many more objects in a list cost the API server as much as one more request.
LIST_SECONDS = 2  # After that, each pass reads its own.
_MEMORY_SECONDS = 60

_Place = tuple[str, str]  # A kind and a namespace.


@dataclass
class _Party:
    asking: int = 1
    found: dict[Ref, Snapshot] = field(default_factory=dict)
    over: anyio.Event = field(default_factory=anyio.Event)


class Neighbours:
    def __init__(self) -> None:
        self._gathering: dict[_Place, _Party] = {}
        self._sizes: dict[_Place, int] = {}  # At the last list.
        self._forget_at = 0.0

    async def get(self, cluster: Cluster, owner: Ref) -> Snapshot | None:
        """An owner that the list lacks is read by itself, so only a NotFound ever says that one is gone."""
        if not (KINDS[owner.kind].custom and owner.namespace):
            return await cluster.get(owner)
        if party := self._gathering.get(place := (owner.kind, owner.namespace)):
            party.asking += 1
            await party.over.wait()
        else:
            party = await self._lead(cluster, place)
        return party.found.get(owner) or await cluster.get(owner)

    async def _lead(self, cluster: Cluster, place: _Place) -> _Party:
        party = self._gathering[place] = _Party()
        try:
            try:
                await anyio.sleep(GATHERING_SECONDS)
            finally:
                del self._gathering[place]
            size = self._size_of(place)
            if size < MOST_LISTED and party.asking >= max(FEWEST_ASKING, size / LISTED_FOR_A_READ + 1):
                party.found = await self._list(cluster, place)
        finally:
            party.over.set()
        return party

    async def _list(self, cluster: Cluster, place: _Place) -> dict[Ref, Snapshot]:
        try:
            owners = await cluster.some(KINDS[place[0]], place[1], MOST_LISTED, LIST_SECONDS)
        except KubeError:
            self._sizes[place] = MOST_LISTED  # So that it is not soon tried again.
            return {}
        self._sizes[place] = len(owners)
        return {seen.ref: seen for seen in owners}

    def _size_of(self, place: _Place) -> int:
        if (now := anyio.current_time()) >= self._forget_at:
            self._sizes, self._forget_at = {}, now + _MEMORY_SECONDS
        return self._sizes.get(place, 0)
