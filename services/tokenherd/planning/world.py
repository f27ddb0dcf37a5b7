"""What a pass has read so far.

A planner does no I/O. It asks for what it needs here; what has not been read is noted, the worker reads
it, and the planner runs again. `get` accepts the bus's view. `confirm` accepts only the API server's word,
and stands before everything that leads to a write.
"""

from collections.abc import Iterable, Mapping

from tokenherd.model.endpoint import Endpoint
from tokenherd.model.marks import Installation
from tokenherd.model.reasons import Problem
from tokenherd.model.refs import Ref
from tokenherd.model.snapshot import Snapshot


class World:
    def __init__(self, installation: Installation, endpoints: Mapping[str, Endpoint]) -> None:
        self.installation = installation
        self.endpoints = endpoints
        self.marked: set[Ref] = set()  # May bear the owner's marks. Only the object can tell.
        self.written: set[Ref] = set()
        self.to_view: set[Ref] = set()
        self.to_confirm: set[Ref] = set()
        self.to_canvass: set[Ref] = set()
        self.obstacle: Problem | None = None
        self._seen: dict[Ref, Snapshot | None] = {}
        self._live: set[Ref] = set()
        self._named_by: dict[Ref, frozenset[Ref]] = {}

    @property
    def incomplete(self) -> bool:
        return bool(self.to_view or self.to_confirm or self.to_canvass)

    def get(self, ref: Ref) -> Snapshot | None:
        if ref not in self._seen and ref not in self.to_confirm:
            self.to_view.add(ref)
        return self._seen.get(ref)

    def confirm(self, ref: Ref) -> Snapshot | None:
        if ref not in self._live:
            self.to_view.discard(ref)
            self.to_confirm.add(ref)
        return self._seen.get(ref)

    def confirm_all(self, refs: Iterable[Ref]) -> None:
        for ref in refs:
            self.confirm(ref)

    def named_by(self, account: Ref) -> frozenset[Ref]:
        """Every owner that names the account, by the API server's word, joined to it or not yet."""
        if account not in self._named_by:
            self.to_canvass.add(account)
        return self._named_by.get(account, frozenset())

    def saw_in_view(self, ref: Ref, seen: Snapshot | None) -> None:
        self.to_view.discard(ref)
        if ref not in self._live:
            self._seen[ref] = seen

    def saw_live(self, ref: Ref, seen: Snapshot | None) -> None:
        self.to_view.discard(ref)
        self.to_confirm.discard(ref)
        self._seen[ref] = seen
        self._live.add(ref)

    def canvassed(self, account: Ref, owners: frozenset[Ref]) -> None:
        self.to_canvass.discard(account)
        self._named_by[account] = owners

    def wrote(self, ref: Ref, result: Snapshot | None) -> None:
        self.saw_live(ref, result)
        self.written.add(ref)
        self.marked.add(ref)

    def doubt(self, refs: Iterable[Ref]) -> None:
        """A write has shown that these are not as they were read."""
        for ref in refs:
            self._live.discard(ref)
            self.confirm(ref)

    def doubt_the_view(self) -> bool:
        """Asks for everything that came from the bus to be read live. False if nothing did."""
        viewed = self._seen.keys() - self._live
        self.doubt(viewed)
        return bool(viewed)

    def obstruct(self, obstacle: Problem) -> None:
        """What was asked for cannot be read. The planner then only reports that."""
        self.obstacle = obstacle
        for asked in (self.to_view, self.to_confirm, self.to_canvass):
            asked.clear()
