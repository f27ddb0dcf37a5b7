"""Reads the installed guard, and compares it with this version's."""

from functools import cache

from msgspec import Struct

from tokenherd.concurrency import for_each
from tokenherd.kube.errors import ApiError
from tokenherd.kube.http import api
from tokenherd.kube.http.transport import Transport
from tokenherd.manifests.admission.policy import PLURALS, flaw_in
from tokenherd.manifests.admission.webhook import guard_with_webhook, validating_configuration
from tokenherd.model.objects import Json


class InstalledGuard(Struct):
    unreadable: list[str] = []  # Each as "the KIND NAME".
    flaws: list[str] = []
    relies_on_webhook: bool = False


@cache
def _with_webhook() -> dict[tuple[str, str], Json]:
    return {(each["kind"], each["metadata"]["name"]): each for each in guard_with_webhook()}


async def read_guard(transport: Transport, guard: list[Json]) -> InstalledGuard:
    """Each object may be in either form, as while the webhook is being turned on or off."""
    found = InstalledGuard()

    async def look_at(expected: Json) -> None:
        kind, name = expected["kind"], expected["metadata"]["name"]
        try:
            path = api.member(api.collection(expected["apiVersion"], PLURALS[kind]), name)
            installed = await api.get(transport, path, Json)
        except ApiError as error:
            if error.status == 403:
                found.unreadable.append(f"the {kind} {name}")
                return
            if error.status != 404:
                raise
            flaw = "is missing"
        else:
            spec = installed.get("spec") or {}
            found.relies_on_webhook |= "paramKind" in spec
            if "paramKind" in spec or "paramRef" in spec:
                expected = _with_webhook().get((kind, name), expected)
            flaw = flaw_in(installed, expected)
        if flaw:
            found.flaws.append(f"the {kind} {name} {flaw}")

    await for_each(guard, look_at)
    if found.relies_on_webhook:
        await look_at(validating_configuration())
    return found
