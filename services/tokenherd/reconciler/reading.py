"""Reading what a planner has asked for."""

from tokenherd.bus import view
from tokenherd.bus.connection import Bus
from tokenherd.concurrency import for_each
from tokenherd.model.kinds import can_exist
from tokenherd.model.refs import Ref
from tokenherd.model.snapshot import Snapshot
from tokenherd.planning.world import World
from tokenherd.reconciler.census import Census
from tokenherd.runtime import Runtime


class Reader:
    def __init__(self, runtime: Runtime, bus: Bus, census: Census, world: World) -> None:
        self._runtime, self._bus, self._census, self._world = runtime, bus, census, world

    async def complete(self) -> None:
        world = self._world
        await for_each(world.to_view, self._view)
        await for_each(world.to_confirm, self.live, at_once=8)
        await for_each(world.to_canvass, self._canvass)

    async def live(self, ref: Ref) -> Snapshot | None:
        home = self._runtime.home
        seen = await home.get(ref) if can_exist(ref) and ref.cluster == home.name else None
        self._world.saw_live(ref, seen)
        return seen

    async def _view(self, ref: Ref) -> None:
        change = await view.read_change(self._bus, ref) if can_exist(ref) else None
        if change and change.oversized:
            self._world.confirm(ref)
        else:
            self._world.saw_in_view(ref, change.snapshot if change else None)

    async def _canvass(self, account: Ref) -> None:
        self._world.canvassed(account, await self._census.owners_naming(account))
