"""One row for each registered cluster. Each is asked for its version with tokenherd's own credential."""

from collections import defaultdict
from contextlib import suppress

from msgspec import Struct
from nats.aio.msg import Msg

from tokenherd.bus import journal, kv
from tokenherd.bus.connection import connect
from tokenherd.bus.consumers import scan
from tokenherd.bus.streams import JOURNAL
from tokenherd.cli.chart.nats import NatsOptions, reach_nats
from tokenherd.cli.cluster.connect import installation_on, open_hub
from tokenherd.cli.options import Format
from tokenherd.cli.output import Cell, Styled, print_data, print_line, print_table, warn
from tokenherd.concurrency import for_each
from tokenherd.diagnose.jwt import read_claims
from tokenherd.kube.auth.credentials import ConnectionConfig
from tokenherd.kube.clusters import registration
from tokenherd.kube.discovery import read_version
from tokenherd.kube.errors import ApiError, KubeError
from tokenherd.kube.http.transport import Transport
from tokenherd.kube.objects import status_of
from tokenherd.manifests.registration import cluster_of
from tokenherd.model.api.cluster_labels import ClusterLabels
from tokenherd.model.bus.journal import Entry
from tokenherd.model.errors import TokenherdError
from tokenherd.model.events.reasons import Reason
from tokenherd.model.marks import CLUSTER_LABEL
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.settings import Settings
from tokenherd.model.text.phrases import counted
from tokenherd.model.text.times import rfc3339

PROBE_SECONDS = 4
HEALTHY = "Healthy"
_HEADERS = ("NAME", "HEALTH", "VERSION", "OWNERS", "CLEAN-UPS", "CREDENTIAL", "LABELS")


class Row(Struct, rename="camel"):
    name: str
    labels: dict[str, str]
    server: str | None = None
    version: str | None = None
    health: str = HEALTHY
    message: str = ""
    owners: int = 0  # ManagedTokens, without that of tokenherd's own credential.
    credential_expires_at: str | None = None
    credential_renews: bool = False
    pending_cleanups: list[str] = []  # Owners that were deleted or have moved, and still have objects there.


async def print_clusters(settings: Settings, nats: str | None, output: Format) -> None:
    async with open_hub(settings) as hub:
        owners, registered = await hub.owners(), await hub.registered()
        installation = settings.name
        with suppress(TokenherdError):
            installation = await installation_on(hub, settings, registered)
    secrets = [secret for each in registered.values() for secret in each.secrets]
    files = {name: registration.from_file(path) for name, path in settings.clusters.items()}
    entries, labels = registration.from_secrets(secrets) | files, registration.labels_of(secrets, files)
    by_cluster = defaultdict(list)
    for owner in owners:
        by_cluster[cluster_of(owner)].append(owner)
    rows = {}

    async def describe(name: str) -> None:
        own = next(filter(hub.is_credential, by_cluster[name]), None)
        rows[name] = row = await _row(name, entries[name], labels, own, by_cluster[name])
        row.owners = len(by_cluster[name]) - bool(own)

    await for_each(entries, describe, at_once=64)
    pending = _moved(owners)
    if any(row.health != HEALTHY for row in rows.values()):  # A clean-up waits for no other cluster.
        await _add_deleted(
            pending,
            NatsOptions(nats, installation, settings.kubeconfig, settings.context, settings.namespace),
            owners,
        )
    for row in rows.values():
        row.pending_cleanups = sorted(owner.short for owner in pending[row.name])
    _print([rows[name] for name in sorted(rows)], output, settings)
    for name in sorted(by_cluster.keys() - entries.keys() - {LOCAL}):
        warn(
            f"the cluster {name} is not registered, and has {counted(len(by_cluster[name]), 'ManagedToken')}"
        )


async def _row(
    name: str,
    entry: registration.Registration | str,
    labels: ClusterLabels,
    own: Snapshot | None,
    owners: list[Snapshot],
) -> Row:
    row = Row(
        name, {key: value for key, value in labels.by_name.get(name, {}).items() if key != CLUSTER_LABEL}
    )
    try:
        if isinstance(entry, str):
            raise TokenherdError(entry)
        configs = entry.configs()
    except TokenherdError as error:
        row.health, row.message = "Invalid", str(error)
        return row
    row.server, row.credential_renews = configs[0].address, own is not None
    bearer = configs[0].authorization
    claims = read_claims(bearer.current().removeprefix("Bearer ")) if bearer else None
    row.credential_expires_at = rfc3339(claims.expires) if claims and claims.expires else None
    for config in configs:
        await _probe(row, config)
        if row.health != "Refused":
            break
    # The hub's way to the cluster is not this machine's.
    conditions = (status_of(owner).ready for owner in owners)
    away = (Reason.CLUSTER_UNREACHABLE, Reason.CLUSTER_UNKNOWN)
    reported = next((ready for ready in conditions if ready and ready.reason in away), None)
    if name in labels.leaving:
        row.health, row.message = "Leaving", "`tokenherd cluster remove` has not finished"
    elif reported and row.health == HEALTHY:
        row.health, row.message = "Unreachable", f"it answers here, but the hub says: {reported.message}"
    elif owners and not reported and row.health == "Unreachable":
        row.message += "; the hub has not reported that"
    return row


async def _probe(row: Row, config: ConnectionConfig) -> None:
    try:
        async with Transport(config) as transport:
            await transport.request("GET", "/api/v1/namespaces", params={"limit": "1"}, timeout=PROBE_SECONDS)
            row.version, row.health, row.message = await read_version(transport), HEALTHY, ""
    except KubeError as error:
        if isinstance(error, ApiError) and error.status in (401, 403):
            row.health, row.message = "Refused", f"{error}; `tokenherd cluster add {row.name}` mends that"
        else:
            row.health, row.message = "Unreachable", str(error)


def _moved(owners: list[Snapshot]) -> defaultdict[str, set[Ref]]:
    pending = defaultdict(set)
    for owner in owners:
        for token in status_of(owner).live_tokens:
            if (anchor := token.anchor_ref) and anchor.cluster != cluster_of(owner):
                pending[anchor.cluster].add(owner.ref)
    return pending


async def _add_deleted(
    pending: defaultdict[str, set[Ref]], nats: NatsOptions, owners: list[Snapshot]
) -> None:
    """Only the journal remembers an owner that was deleted."""
    wanted = {owner.ref: cluster_of(owner) for owner in owners}

    async def visit(message: Msg) -> None:
        if (owner := journal.owner_of(message.subject)) and (entry := kv.decode(message.data, Entry)):
            for cluster in {ref.cluster for ref in entry.state.objects} - {wanted.get(owner)}:
                pending[cluster].add(owner)

    try:
        async with reach_nats(nats, "services") as address, connect(address.url, "tokenherd-cli") as bus:
            await scan(bus, JOURNAL, journal.OWNERS + "*.managedtoken.>", visit)
    except TokenherdError as error:
        warn(f"clean-ups of deleted owners are missing: {error}")


def _print(rows: list[Row], output: Format, settings: Settings) -> None:
    if output.is_data:
        print_data(rows, output)
    elif rows:
        print_table(_HEADERS, map(_cells, rows))
        for row in rows:
            if row.message:
                warn(f"{row.name}: {row.message}")
    else:
        print_line(
            f"No cluster is registered in {settings.namespace}. `tokenherd cluster add` adds one.", err=True
        )


def _cells(row: Row) -> tuple[Cell, ...]:
    expiry = row.credential_expires_at or ""
    return (
        row.name,
        Styled(row.health, "green" if row.health == HEALTHY else "red"),
        row.version or "",
        str(row.owners),
        str(len(row.pending_cleanups)),
        Styled(expiry) if row.credential_renews or not expiry else Styled(f"{expiry},not-renewed", "yellow"),
        ",".join(f"{key}={value}" for key, value in sorted(row.labels.items())),
    )
