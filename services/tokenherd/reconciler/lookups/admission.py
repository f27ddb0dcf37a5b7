"""Whether a source's guard is in place, by a live read. It is checked before anything new is accepted."""

import itertools

import anyio

from tokenherd.concurrency import for_each
from tokenherd.kube.errors import ApiError
from tokenherd.kube.http import api
from tokenherd.manifests.admission import guard_for
from tokenherd.manifests.admission.policy import PLURALS, flaw_in
from tokenherd.manifests.admission.webhook import guard_with_webhook, validating_configuration
from tokenherd.model.objects import Json
from tokenherd.runtime import Runtime


class AdmissionCheck:
    """A reading answers all who asked before it began, and no one else: the guard may go at any time."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._guards = {kind: guard_for([source.name]) for kind, source in runtime.sources.items()}
        self._with_webhook = {(each["kind"], each["metadata"]["name"]): each for each in guard_with_webhook()}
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
        """Each object may be in either form, as while the webhook is being turned on or off."""
        complaints: list[str] = []
        flaws: list[str] = []
        relies_on_webhook = False

        async def look_at(expected: Json) -> None:
            nonlocal relies_on_webhook
            kind, name = expected["kind"], expected["metadata"]["name"]
            try:
                path = api.member(api.collection(expected["apiVersion"], PLURALS[kind]), name)
                installed = await api.get(self._runtime.local.transport, path, Json)
            except ApiError as error:
                if error.status == 403:
                    complaints.append(
                        f"tokenherd may not read the {kind} {name}. Give its account that right."
                    )
                    return
                if error.status != 404:
                    raise
                flaw = "is missing"
            else:
                spec = installed.get("spec") or {}
                relies_on_webhook |= "paramKind" in spec
                if "paramKind" in spec or "paramRef" in spec:
                    expected = self._with_webhook.get((kind, name), expected)
                flaw = flaw_in(installed, expected)
            if flaw:
                flaws.append(f"the {kind} {name} {flaw}")

        await for_each(guard, look_at)
        if relies_on_webhook:
            await look_at(validating_configuration())
        sources = ",".join(self._runtime.settings.sources)
        remedy = f"run `tokenherd crds --source {sources} | kubectl apply -f -`"
        if relies_on_webhook:
            remedy = f"apply the webhook's set-up again, or to do without it, {remedy}"
        return min((*complaints, *(f"{flaw}. An administrator must {remedy}." for flaw in flaws)), default="")
