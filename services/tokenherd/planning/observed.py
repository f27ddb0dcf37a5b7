"""The observed state: what a reconcile has read so far, and what it has yet to read.

The planner does no I/O. What it asks for and has not been read is noted here, the worker reads it, and the
planner runs again. `get` accepts the NATS cache. `get_live` accepts only a read from the API server, and is
called for everything that a write depends on.
"""

from collections.abc import Callable, Iterable
from typing import Any, cast

from tokenherd.model.api.tenant_limits import TenantLimits
from tokenherd.model.events.reasons import Problem
from tokenherd.model.kinds import NAMESPACE, Kind
from tokenherd.model.marks import Installation
from tokenherd.model.objects import Endpoint, Snapshot
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.planning.lookups import Answer, CouldInstall, Lookup


def every(kind: Kind, cluster: str = LOCAL) -> Ref:
    """Stands for a list of the kind."""
    return Ref(cluster, kind.name, "", "*")


def is_list(ref: Ref) -> bool:
    return ref.name == "*" and ref.kind == NAMESPACE.name


_NO_LIMITS = TenantLimits()


class ObservedState:
    def __init__(self, installation: Installation, endpoint_of: Callable[[str], Endpoint]) -> None:
        self.installation = installation
        self.endpoint_of = endpoint_of
        self.limits = _NO_LIMITS
        self.marked: set[Ref] = set()  # May bear the owner's marks. Only the object can tell.
        self.written: set[Ref] = set()
        self.pending_deletes: set[Ref] = set()  # A deletion may be on its way. Any write makes that fail.
        self.unavailable: dict[str, Problem] = {}  # By cluster. Nothing there can be read.
        self.clock_offsets: dict[str, float] = {}  # By cluster: how far its clock is ahead of ours.
        self.retired_keys: set[str] = (
            set()
        )  # Known for the rest of the reconcile, when their token is replaced.
        self.deleted_uids: set[str] = set()  # According to the cache.
        self.found_right: dict[Ref, object] = {}  # RBAC that needed no write, and what it was compared with.
        self.states: dict[Ref, int] = {}  # The digest's terms for dependencies that are not objects.
        self.cache_mismatches = 0  # How often a live read differed from what was known.
        self.to_read_cached: set[Ref] = set()
        self.to_read_live: set[Ref] = set()
        self.to_look_up: set[Lookup[Any]] = set()
        self.assumed: dict[Lookup[Any], object] = {}  # Not answered yet, with what the planner went on with.
        self.invalidated: set[Ref] = set()
        self._seen: dict[Ref, Snapshot | None] = {}
        self._live: set[Ref] = set()
        self._answers: dict[Lookup[Any], Any] = {}

    @property
    def incomplete(self) -> bool:
        return bool(self.to_read_cached or self.to_read_live or self.to_look_up or self.invalidated)

    def get(self, ref: Ref) -> Snapshot | None:
        if ref.cluster in self.unavailable:
            # The owner was read before that happened, or there would be no reconcile.
            return self._seen.get(ref) if ref.cluster == LOCAL else None
        if ref not in self._seen and ref not in self.invalidated:
            self.to_read_cached.add(ref)
        return self._seen.get(ref)

    def get_all(self, refs: Iterable[Ref]) -> None:
        """For what the planner is sure to ask for, so that it runs one time less."""
        for ref in refs:
            self.get(ref)

    def get_live(self, ref: Ref) -> Snapshot | None:
        if ref.cluster in self.unavailable:
            return self.get(ref)
        if ref not in self._live:
            self.to_read_live.add(ref)
        return self._seen.get(ref)

    def get_all_live(self, refs: Iterable[Ref]) -> None:
        for ref in refs:
            self.get_live(ref)

    def listed(self, kind: Kind, cluster: str) -> list[Snapshot]:
        """By name. The list is the cache's, with what was read live in place of its entries."""
        self.get(every(kind, cluster))
        found = (seen for ref, seen in self._seen.items() if (ref.cluster, ref.kind) == (cluster, kind.name))
        return sorted(filter(None, found), key=lambda seen: seen.ref.name)

    def look_up(self, lookup: Lookup[Answer]) -> Answer | None:
        if lookup not in self._answers and LOCAL not in self.unavailable:
            self.to_look_up.add(lookup)
        return cast(Answer | None, self._answers.get(lookup))

    def assume(self, lookup: Lookup[Answer], likely: Answer) -> Answer:
        """Like the cache, the likely answer is checked before any write. If it holds, the plan does."""
        if lookup not in self._answers and LOCAL not in self.unavailable:
            self.assumed[lookup] = likely
        return cast(Answer, self._answers.get(lookup) or likely)

    def created_at(self, seen: Snapshot) -> float:
        """By the local API server's clock."""
        local = self.clock_offsets.get(LOCAL, 0)
        return seen.created - self.clock_offsets.get(seen.ref.cluster, local) + local

    def peek(self, ref: Ref) -> Snapshot | None:
        """What was read of it, if anything."""
        return self._seen.get(ref)

    def saw_cached(self, ref: Ref, seen: Snapshot | None) -> None:
        self.to_read_cached.discard(ref)
        if ref not in self._live:
            self._seen[ref] = seen

    def saw_live(self, ref: Ref, seen: Snapshot | None) -> None:
        for asked in (self.to_read_cached, self.to_read_live, self.invalidated):
            asked.discard(ref)
        self.cache_mismatches += seen != self._seen.get(ref)
        self._seen[ref] = seen
        self._live.add(ref)

    def answered(self, lookup: Lookup[Any], answer: object) -> None:
        self.to_look_up.discard(lookup)
        self.cache_mismatches += self.assumed.pop(lookup, answer) != answer
        self._answers[lookup] = answer

    def wrote(self, ref: Ref, result: Snapshot | None) -> None:
        self.saw_live(ref, result)
        self.written.add(ref)
        self.pending_deletes.discard(ref)
        self.marked.add(ref)
        if ref.kind.endswith(("Role", "RoleBinding")):
            self._answers = {
                asked: answer
                for asked, answer in self._answers.items()
                if not isinstance(asked, CouldInstall)
            }

    def invalidate(self, refs: Iterable[Ref]) -> None:
        """These are not, or may not be, as they were read."""
        for ref in refs:
            if ref.cluster not in self.unavailable:
                self._live.discard(ref)
                self.to_read_cached.discard(ref)
                self.invalidated.add(ref)

    def invalidate_cached(self) -> bool:
        """Asks for everything that came from the cache to be read live. False if nothing did."""
        self.invalidate(ref for ref in self._seen.keys() - self._live if not is_list(ref))
        return bool(self.invalidated)

    def mark_unavailable(self, cluster: str, problem: Problem) -> None:
        self.cache_mismatches += 1
        self.unavailable.setdefault(cluster, problem)
        for asked in (self.to_read_cached, self.to_read_live, self.invalidated):
            asked.difference_update([ref for ref in asked if ref.cluster == cluster])
        self.to_look_up.clear()
        self.assumed.clear()
