"""Asks the API server whether the services have the rights that the chart gives them."""

from collections.abc import AsyncIterator, Iterable
from itertools import product
from pathlib import Path

import msgspec
from msgspec import Struct

from tokenherd.cli.chart.release import Release
from tokenherd.cli.doctor.findings import Finding, State
from tokenherd.cli.doctor.installed import upgrade
from tokenherd.kube.access.reviews import review
from tokenherd.kube.http.transport import Transport
from tokenherd.model.objects import Json
from tokenherd.model.permissions import Permission, Subject
from tokenherd.model.settings import Settings
from tokenherd.model.text.phrases import counted, some_of

# The chart's ClusterRoles, by source. `make rights` writes it, and a test keeps it equal to the chart.
TABLE = Path(__file__).with_name("rights.jsonl")
SERVICES = ("watcher", "reconciler")


class Needed(Struct):
    service: str
    sources: list[str]
    rule: Json


async def check_rights(transport: Transport, settings: Settings, release: Release) -> AsyncIterator[Finding]:
    table = msgspec.json.Decoder(Needed).decode_lines(TABLE.read_bytes())
    needed = [each for each in table if set(each.sources) & set(settings.sources)]
    if not release.accounts:
        if lacking := await lacking_rights(transport, None, (each.rule for each in needed)):
            message = f"No release of the chart was found, and your own kubeconfig lacks {lacking}."
            fix = "`tokenherd run` needs an administrator's kubeconfig. For the chart, give --own-namespace."
            yield Finding("rights", State.WARNING, message, fix)
        else:
            yield Finding("rights", State.OK, "Your own kubeconfig has all that `tokenherd run` needs.")
    for service in filter(release.accounts.__contains__, SERVICES):
        subject = Subject.of_account(release.namespace, release.accounts[service])
        if lacking := await lacking_rights(
            transport, subject, (each.rule for each in needed if each.service == service)
        ):
            yield Finding("rights", State.FAILED, f"The {subject} lacks {lacking}.", upgrade(release))
        else:
            yield Finding("rights", State.OK, f"The {subject} has all that the {service} needs.")


async def lacking_rights(transport: Transport, subject: Subject | None, rules: Iterable[Json]) -> str:
    """In words, or empty. With no subject, it asks about the caller."""
    permissions = set()
    for rule in rules:
        parts = (
            rule.get(key) or [""]
            for key in ("apiGroups", "resources", "resourceNames", "verbs", "nonResourceURLs")
        )
        permissions |= {Permission("", *each) for each in product(*parts)}
    answers = await review(transport, subject, permissions)
    lacking = [
        f"{each.verb} {each.url or each.resource} {each.name}".rstrip()
        for each in sorted(permissions)
        if not answers[each].allowed
    ]
    return f"{counted(len(lacking), 'permission')}: {some_of(lacking, 5)}" if lacking else ""
