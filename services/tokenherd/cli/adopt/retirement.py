"""Ends and revives a legacy token, by the label that the API server honours."""

import time
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from msgspec import Struct

from tokenherd.cli.options import Format
from tokenherd.cli.output import Styled, print_data, print_line
from tokenherd.cli.targets import open_targets
from tokenherd.cli.usage.last_use import last_uses
from tokenherd.diagnose.validity import LAST_USED
from tokenherd.inventory.findings import Findings, Found, Gap, Location
from tokenherd.kube.auth.credentials import ConnectionConfig
from tokenherd.kube.client import Cluster
from tokenherd.kube.http.transport import Transport
from tokenherd.model.errors import TokenherdError
from tokenherd.model.last_use import NOT_OBSERVED, LastUse
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.text.times import rfc3339
from tokenherd.model.tokens import LEGACY_INVALID, LEGACY_TYPE
from tokenherd.search.files import search_files
from tokenherd.search.objects import Target, search_cluster
from tokenherd.search.workloads import Use, uses_of
from tokenherd.usage.stream.last_use import Lifetime
from tokenherd.usage.uses import Credential


class Search(NamedTuple):
    idle: float  # Seconds.
    paths: list[str]
    clusters: dict[str, str]
    usage_at: str | None = None  # The NATS to ask for last use.


class Retirement(Struct, rename="camel"):
    outcome: Literal["retired", "refused", "revived", "unchanged"]
    dry_run: bool
    invalid_since: str | None
    last_used: str | None
    used_lately: bool = False
    copies: list[Location] = []
    workloads: list[Use] = []
    skipped: list[Gap] = []
    use: LastUse = NOT_OBSERVED  # By the audit log, where `last_used` is by the Secret's label.

    @property
    def obstacles(self) -> list[str]:
        return [
            *(f"A copy is in {place}{_remarks(place)}." for place in self.copies),
            *(f"{use}." for use in self.workloads),
            *([self._when_used] if self.used_lately else []),
        ]

    @property
    def _when_used(self) -> str:
        if self.use.last_used and _day(self.use.last_used.timestamp()) >= (self.last_used or ""):
            return f"It was {self.use}."
        return f"It was last used on {self.last_used}."


async def retire_token(
    config: ConnectionConfig, ref: Ref, search: Search, force: bool, dry_run: bool
) -> Retirement:
    async with open_targets(config, search.clusters, namespace="") as targets:
        local = Cluster(LOCAL, targets[0].transport)
        secret = await _legacy_secret(local, ref)
        if secret.labels.get(LEGACY_INVALID):
            return _as_it_is(secret, dry_run)
        findings, token = Findings(), await _token(local, secret)
        copies = await _copies(targets, findings, search.paths, ref, token)
        workloads = await uses_of(local.transport, ref.namespace, ref.name, findings.gaps)
        secret = await _legacy_secret(local, ref)  # It may have been used meanwhile.
        now, last_used = time.time() + (local.transport.clock.offset or 0), secret.labels.get(LAST_USED)
        use = await _last_use(search.usage_at, secret, findings.tokens.get(token))
        last_day = max(last_used or "", _day(use.last_used.timestamp()) if use.last_used else "")
        used_lately = bool(search.idle and last_day >= _day(now - search.idle))
        gaps = list(dict.fromkeys(findings.gaps))
        result = Retirement("refused", dry_run, None, last_used, used_lately, copies, workloads, gaps, use)
        if force or not (result.obstacles or gaps):
            result.outcome, result.invalid_since = "retired", _day(now)
            if not dry_run:
                await _label(local, secret, result.invalid_since)
        return result


async def revive_token(config: ConnectionConfig, ref: Ref, dry_run: bool) -> Retirement:
    async with Transport(config) as transport:
        local = Cluster(LOCAL, transport)
        secret = await _legacy_secret(local, ref)
        if LEGACY_INVALID not in secret.labels:
            return _as_it_is(secret, dry_run)
        if not dry_run:
            await _label(local, secret, None)
        return Retirement("revived", dry_run, None, secret.labels.get(LAST_USED))


def print_retirement(result: Retirement, ref: Ref, output: Format) -> None:
    if output.is_data:
        return print_data(result, output)
    token, named = f"The token of {ref}", f"{ref.name} -n {ref.namespace}"
    is_now = "would be" if result.dry_run else "is"
    doubts = [
        *result.obstacles,
        *(f"Not searched: {gap.what}{_on(gap.cluster)}: {gap.why}." for gap in result.skipped),
    ]
    if result.outcome == "unchanged":
        tried = f" It was last presented on {result.last_used}." if result.last_used else ""
        since = (
            f"has been retired since {result.invalid_since}." if result.invalid_since else "is not retired."
        )
        return print_line(f"{token} {since}{tried}")
    if result.outcome == "revived":
        return print_line(Styled(f"{token} {is_now} revived.", "green"))
    if result.outcome == "refused":
        print_line(Styled(f"{token} is not retired, since it may still be needed:", "red"))
    else:
        print_line(Styled(f"{token} {is_now} retired{', in spite of this:' if doubts else '.'}", "green"))
    for doubt in doubts:
        print_line(f"  {doubt}")
    if not (result.used_lately and result.use.last_used):
        print_line(Styled(f"By the audit log: {result.use}.", "dim"))
    if result.outcome == "refused":
        adopt = "Replace a Secret's copy with `tokenherd adopt`. " if result.copies else ""
        print_line(f"{adopt}--force retires it all the same, and --undo revives it.")
    elif not result.dry_run:
        print_line("The API server refuses it within about 10 s.")
        print_line(f"To revive it:       tokenherd retire {named} --undo")
        print_line(f"To end it for good: kubectl delete secret {named}")
    return None


async def _legacy_secret(local: Cluster, ref: Ref) -> Snapshot:
    if (secret := await local.get(ref)) is None:
        raise TokenherdError(f"there is no {ref}")
    if secret.fields.get("type") != LEGACY_TYPE:
        raise TokenherdError(
            f"{ref} is not of the type {LEGACY_TYPE}. If it holds a copy of a legacy token, "
            f"`tokenherd scan -n {ref.namespace}` names the Secret to retire"
        )
    return secret


async def _last_use(url: str | None, secret: Snapshot, found: Found | None) -> LastUse:
    if not (found and (account := found.claims.account)):
        return NOT_OBSERVED
    credential = Credential(account.namespace, account.name, secret=secret.ref.name)
    (use,) = await last_uses(url, [Lifetime(LOCAL, credential, datetime.fromtimestamp(secret.created, UTC))])
    return use


async def _token(local: Cluster, secret: Snapshot) -> str:
    if (token := await local.token_in(secret)) is None:
        raise TokenherdError(f"{secret.ref} changed while it was being read; try again")
    return token


async def _copies(
    targets: list[Target], findings: Findings, paths: list[str], own: Ref, token: str
) -> list[Location]:
    search_files(findings, paths)
    for target in targets:
        await search_cluster(findings, target)
    places = set(findings.tokens[token].locations) if token in findings.tokens else set()
    return sorted(
        place for place in places if Ref(place.cluster, place.kind, place.namespace, place.name) != own
    )


async def _label(local: Cluster, secret: Snapshot, day: str | None) -> None:
    await local.amend(secret, {"metadata": {"labels": {LEGACY_INVALID: day}}}, "tokenherd-retire")


def _as_it_is(secret: Snapshot, dry_run: bool) -> Retirement:
    return Retirement(
        "unchanged", dry_run, secret.labels.get(LEGACY_INVALID) or None, secret.labels.get(LAST_USED)
    )


def _day(instant: float) -> str:
    return rfc3339(instant)[:10]


def _remarks(place: Location) -> str:
    return _on(place.cluster) + (f" ({place.holder})" if place.holder else "")


def _on(cluster: str) -> str:
    return "" if cluster in ("", LOCAL) else f" on the cluster {cluster}"
