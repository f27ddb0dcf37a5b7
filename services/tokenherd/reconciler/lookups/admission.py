"""Whether a source's guard is in place, by a live read. It is checked before anything new is accepted."""

import itertools

import anyio

from tokenherd.kube.access.guard import read_guard
from tokenherd.manifests.admission import guard_for
from tokenherd.model.objects import Json
from tokenherd.runtime import Runtime


class AdmissionCheck:
    """A reading answers all who asked before it began, and no one else: the guard may go at any time."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._guards = {kind: guard_for([source.name]) for kind, source in runtime.sources.items()}
        self._lock = anyio.Lock()
        self._turns = itertools.count()
        self._readings: dict[str, tuple[int, str]] = {}

    @property
    def last_answers(self) -> dict[str, str]:
        """By the kind of the owners."""
        return {kind: answer for kind, (_, answer) in self._readings.items()}

    async def fault(self, owner_kind: str) -> str:
        """Empty if it is guarded."""
        if self._runtime.settings.no_guard:
            return ""
        asked = next(self._turns)
        async with self._lock:
            began, answer = self._readings.get(owner_kind, (-1, ""))
            if began < asked:
                began, answer = next(self._turns), await self._read(self._guards[owner_kind])
                self._readings[owner_kind] = began, answer
        return answer

    async def _read(self, guard: list[Json]) -> str:
        found = await read_guard(self._runtime.local.transport, guard)
        sources = ",".join(self._runtime.settings.sources)
        remedy = f"run `tokenherd crds --source {sources} | kubectl apply -f -`"
        if found.relies_on_webhook:
            remedy = f"apply the webhook's set-up again, or to do without it, {remedy}"
        complaints = [
            f"tokenherd may not read {each}. Give its account that right." for each in found.unreadable
        ]
        complaints += [f"{flaw}. An administrator must {remedy}." for flaw in found.flaws]
        return min(complaints, default="")
