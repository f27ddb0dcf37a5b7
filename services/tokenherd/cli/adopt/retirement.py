"""Ends and revives a legacy token, by the label that the API server honours."""

from datetime import UTC, datetime
from typing import Literal, NamedTuple

from msgspec import Struct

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
from tokenherd.search.objects import search_cluster
from tokenherd.search.target import Target, connected
from tokenherd.search.workloads import Use, uses_of
from tokenherd.usage.stream.last_use import Lifetime
from tokenherd.usage.uses import Credential


class Search(NamedTuple):
    idle: float  # Seconds.
    paths: list[str]
    usage_at: str | None  # The NATS to ask for last use.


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
            *(f"A copy is in {place.describe()}." for place in self.copies),
            *(f"{use}." for use in self.workloads),
            *([self._when_used] if self.used_lately else []),
        ]

    @property
    def _when_used(self) -> str:
        if self.use.last_used and _day(self.use.last_used.timestamp()) >= (self.last_used or ""):
            return f"It was {self.use}."
        return f"It was last used on {self.last_used}."


async def retire_token(
    targets: list[Target], ref: Ref, search: Search, force: bool, dry_run: bool
) -> Retirement:
    """The first target has the Secret."""
    async with connected(targets):
        local = Cluster(LOCAL, targets[0].transport)
        secret = await _legacy_secret(local, ref)
        if secret.labels.get(LEGACY_INVALID):
            return _as_it_is(secret, dry_run)
        findings, token = Findings(), await _token(local, secret)
        copies = await _copies(targets, findings, search.paths, ref, token)
        workloads = await uses_of(targets[0], ref.namespace, ref.name, findings.gaps)
        secret = await _legacy_secret(local, ref)  # It may have been used meanwhile.
        now, last_used = targets[0].now(), secret.labels.get(LAST_USED)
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
    return sorted(place for place in places if place.ref != own)


async def _label(local: Cluster, secret: Snapshot, day: str | None) -> None:
    await local.amend(secret, {"metadata": {"labels": {LEGACY_INVALID: day}}}, "tokenherd-retire")


def _as_it_is(secret: Snapshot, dry_run: bool) -> Retirement:
    return Retirement(
        "unchanged", dry_run, secret.labels.get(LEGACY_INVALID) or None, secret.labels.get(LAST_USED)
    )


def _day(instant: float) -> str:
    return rfc3339(instant)[:10]
