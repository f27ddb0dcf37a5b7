"""The four streams. Each service creates those that are missing, and leaves an operator's tuning alone."""

from typing import Any

from msgspec import field
from nats.js.api import RetentionPolicy, StorageType, StreamConfig, StreamInfo

from tokenherd.bus.connection import Answer, Bus, BusError, Refused, failures_as_bus_errors
from tokenherd.model.errors import TokenherdError
from tokenherd.model.settings import Settings

CHANGES = "TOKENHERD_CHANGES"
WORK = "TOKENHERD_WORK"
JOURNAL = "TOKENHERD_JOURNAL"
AUDIT = "TOKENHERD_AUDIT"
# These two exist only where usage is collected.
USAGE = "TOKENHERD_USAGE"
LAST_USE = "TOKENHERD_LAST_USE"

SECOND = 10**9
STREAM_NOT_FOUND = 10059
_AUDIT_DUPLICATE_WINDOW = 120
_DESCRIPTION = "tokenherd installation "

_NEWEST_WINS = {"max_msgs_per_subject": 1, "duplicate_window": 5}
_CONFIGS: dict[str, dict[str, Any]] = {
    CHANGES: {"subjects": ["tokenherd.changes.>"], "allow_direct": True, **_NEWEST_WINS},
    WORK: {"subjects": ["tokenherd.work.>"], "retention": RetentionPolicy.WORK_QUEUE, **_NEWEST_WINS},
    JOURNAL: {"subjects": ["tokenherd.journal.>"], "allow_direct": True, **_NEWEST_WINS},
    AUDIT: {
        "subjects": ["tokenherd.audit.>"],
        "max_age": 400 * 86400,  # Longer than any token lives.
        "max_bytes": 2**30,
        "duplicate_window": _AUDIT_DUPLICATE_WINDOW,
        "deny_delete": True,
        "deny_purge": True,
    },
}


class CannotApply(BusError):
    """NATS refuses a setting for a stream that exists. The stream still works as it is."""


class _WholeInfo(Answer):
    config: dict[str, Any] = field(default_factory=dict)


async def ensure_streams(bus: Bus, settings: Settings) -> dict[str, object]:
    """Returns when each was created: if a later answer differs, its data may have been lost."""
    created: dict[str, object] = {}
    for name, config in (_CONFIGS | {AUDIT: _CONFIGS[AUDIT] | _retention(settings)}).items():
        created[name] = (await ensure_stream(bus, name, config, settings)).created
    return created


async def ensure_stream(bus: Bus, name: str, config: dict[str, Any], settings: Settings) -> StreamInfo:
    try:
        info = await stream_info(bus, name)
    except Refused as refusal:
        if refusal.code != STREAM_NOT_FOUND:
            raise
        wanted = StreamConfig(name, _DESCRIPTION + settings.name, storage=StorageType.FILE, **config)
        with failures_as_bus_errors():
            await bus.jetstream.add_stream(wanted, num_replicas=settings.stream_replicas)
        info = await stream_info(bus, name)
    check_holder(info.config.description or "", settings.name)
    bus.read_directly[name] = bool(info.config.allow_direct) and info.config.num_replicas == 1
    return info


async def stream_info(bus: Bus, name: str) -> StreamInfo:
    """From the stream's leader."""
    with failures_as_bus_errors():
        return await bus.jetstream.stream_info(name)


async def apply_retention(bus: Bus, settings: Settings) -> None:
    """Changes the audit stream's limits to those that were given, and nothing else about it."""
    limits = {
        name: int(value if name == "max_bytes" else value * SECOND)
        for name, value in _retention(settings).items()
    }
    await _update(bus, AUDIT, limits, "--audit-retention and --audit-max-size")


async def apply_replication(bus: Bus, settings: Settings) -> None:
    if settings.stream_replicas:
        for name in (*_CONFIGS, USAGE, LAST_USE):
            await _update(bus, name, {"num_replicas": settings.stream_replicas}, "--stream-replicas")


async def _update(bus: Bus, name: str, changes: dict[str, int], flags: str) -> None:
    """nats-py's update would reset the settings that it does not know."""
    try:
        config = (await bus.api(f"STREAM.INFO.{name}", None, _WholeInfo)).config
    except Refused as refusal:
        if refusal.code == STREAM_NOT_FOUND and name not in _CONFIGS:
            return
        raise
    if (wanted := config | changes) != config:
        try:
            await bus.api(f"STREAM.UPDATE.{name}", wanted, Answer)
        except Refused as refusal:
            raise CannotApply(f"cannot apply {flags}: {refusal}") from None


def _retention(settings: Settings) -> dict[str, Any]:
    limits: dict[str, Any] = {}
    if settings.audit_retention is not None:
        limits["max_age"] = age = settings.audit_retention
        # NATS refuses a window that is longer than the age.
        limits["duplicate_window"] = min(age or _AUDIT_DUPLICATE_WINDOW, _AUDIT_DUPLICATE_WINDOW)
    if settings.audit_max_bytes is not None:
        limits["max_bytes"] = settings.audit_max_bytes or -1
    return limits


def check_holder(description: str, installation: str) -> None:
    holder = description.removeprefix(_DESCRIPTION)
    if description.startswith(_DESCRIPTION) and holder != installation:
        raise TokenherdError(
            f"this NATS account serves the installation {holder!r}, not {installation!r}: "
            "use that --name, or give each installation an account of its own"
        )
