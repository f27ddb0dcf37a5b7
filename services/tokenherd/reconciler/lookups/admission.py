"""Whether a source's guard is in place, by a live read. It is checked before anything new is accepted."""

import itertools

import anyio

from tokenherd.concurrency import for_each
from tokenherd.kube.decoding import decode
from tokenherd.kube.errors import ApiError
from tokenherd.manifests.admission import guard_for
from tokenherd.manifests.admission.policy import PLURALS, flaw_in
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
        complaints: list[str] = []

        async def look_at(expected: Json) -> None:
            if complaint := await self._complaint_about(expected):
                complaints.append(complaint)

        await for_each(guard, look_at)
        return min(complaints, default="")

    async def _complaint_about(self, expected: Json) -> str:
        kind, name = expected["kind"], expected["metadata"]["name"]
        try:
            answer = await self._runtime.local.transport.request(
                "GET", f"/apis/{expected['apiVersion']}/{PLURALS[kind]}/{name}"
            )
        except ApiError as error:
            if error.status == 403:
                return f"tokenherd may not read the {kind} {name}. Give its account that right."
            if error.status != 404:
                raise
            flaw = "is missing"
        else:
            flaw = flaw_in(decode(answer, Json), expected)
        sources = ",".join(self._runtime.settings.sources)
        command = f"tokenherd crds --source {sources} | kubectl apply -f -"
        return flaw and f"the {kind} {name} {flaw}. An administrator must run `{command}`."
