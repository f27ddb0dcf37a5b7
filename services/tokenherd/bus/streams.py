"""The four streams. Each service creates those that are missing, and leaves an operator's tuning alone."""

from typing import Any

from msgspec import Struct, field

from tokenherd.bus.connection import Answer, Bus, BusError, Refused
from tokenherd.model.errors import TokenherdError
from tokenherd.model.settings import Settings

CHANGES = "TOKENHERD_CHANGES"
WORK = "TOKENHERD_WORK"
JOURNAL = "TOKENHERD_JOURNAL"
AUDIT = "TOKENHERD_AUDIT"

SECOND = 10**9
STREAM_NOT_FOUND = 10059
_AUDIT_DUPLICATE_WINDOW = 120 * SECOND
_DESCRIPTION = "tokenherd installation "

_NEWEST_WINS = {"max_msgs_per_subject": 1, "duplicate_window": 5 * SECOND}
_CONFIGS: dict[str, dict[str, Any]] = {
    CHANGES: {"subjects": ["tokenherd.changes.>"], "allow_direct": True, **_NEWEST_WINS},
    WORK: {"subjects": ["tokenherd.work.>"], "retention": "workqueue", **_NEWEST_WINS},
    JOURNAL: {"subjects": ["tokenherd.journal.>"], "allow_direct": True, **_NEWEST_WINS},
    AUDIT: {
        "subjects": ["tokenherd.audit.>"],
        "max_age": 400 * 86400 * SECOND,  # Longer than any token lives.
        "max_bytes": 2**30,
        "duplicate_window": _AUDIT_DUPLICATE_WINDOW,
        "deny_delete": True,
        "deny_purge": True,
    },
}


class _Config(Struct, frozen=True):
    description: str = ""
    num_replicas: int = 1
    allow_direct: bool = False


class _State(Struct, frozen=True):
    messages: int = 0


class _Info(Answer):
    state: _State = _State()
    config: _Config = _Config()
    created: str = ""


class _WholeInfo(Answer):
    config: dict[str, Any] = field(default_factory=dict)


async def ensure_streams(bus: Bus, settings: Settings) -> dict[str, str]:
    """Returns when each was created: a later answer that differs means that its data was lost."""
    created, installation = {}, settings.name
    for name, config in (_CONFIGS | {AUDIT: _CONFIGS[AUDIT] | _retention(settings)}).items():
        try:
            info = await bus.api(f"STREAM.INFO.{name}", None, _Info)
        except Refused as refusal:
            if refusal.code != STREAM_NOT_FOUND:
                raise
            wanted = {"name": name, "description": _DESCRIPTION + installation, "storage": "file", **config}
            await bus.api(f"STREAM.CREATE.{name}", wanted | _replication(settings), Answer)
            info = await bus.api(f"STREAM.INFO.{name}", None, _Info)
        _check_holder(info.config.description, installation)
        created[name] = info.created
        bus.read_directly[name] = info.config.allow_direct and info.config.num_replicas == 1
    return created


async def count_messages(bus: Bus, stream: str) -> int:
    """By the leader's word."""
    return (await bus.api(f"STREAM.INFO.{stream}", None, _Info)).state.messages


async def apply_retention(bus: Bus, settings: Settings) -> None:
    """Changes the audit stream's limits to those that were given, and nothing else about it."""
    await _update(bus, AUDIT, _retention(settings), "--audit-retention and --audit-max-size")


async def apply_replication(bus: Bus, settings: Settings) -> None:
    for name in _CONFIGS if settings.stream_replicas else ():
        await _update(bus, name, _replication(settings), "--stream-replicas")


async def _update(bus: Bus, name: str, changes: dict[str, int], flags: str) -> None:
    config = (await bus.api(f"STREAM.INFO.{name}", None, _WholeInfo)).config
    if (wanted := config | changes) != config:
        try:
            await bus.api(f"STREAM.UPDATE.{name}", wanted, Answer)
        except Refused as refusal:
            raise BusError(f"cannot apply {flags}: {refusal}") from None


def _replication(settings: Settings) -> dict[str, int]:
    return {"num_replicas": settings.stream_replicas} if settings.stream_replicas else {}


def _retention(settings: Settings) -> dict[str, int]:
    limits = {}
    if settings.audit_retention is not None:
        limits["max_age"] = age = int(settings.audit_retention * SECOND)
        # NATS refuses a window that is longer than the age.
        limits["duplicate_window"] = min(age or _AUDIT_DUPLICATE_WINDOW, _AUDIT_DUPLICATE_WINDOW)
    if settings.audit_max_bytes is not None:
        limits["max_bytes"] = settings.audit_max_bytes or -1
    return limits


def _check_holder(description: str, installation: str) -> None:
    holder = description.removeprefix(_DESCRIPTION)
    if description.startswith(_DESCRIPTION) and holder != installation:
        raise TokenherdError(
            f"this NATS account serves the installation {holder!r}, not {installation!r}: "
            "use that --name, or give each installation an account of its own"
        )
