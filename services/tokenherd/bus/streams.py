"""The four streams. Each service creates those that are missing, and leaves an operator's tuning alone."""

from typing import Any

from msgspec import Struct

from tokenherd.bus.connection import Answer, Bus, Refused
from tokenherd.model.errors import TokenherdError

CHANGES = "TOKENHERD_CHANGES"
WORK = "TOKENHERD_WORK"
JOURNAL = "TOKENHERD_JOURNAL"
AUDIT = "TOKENHERD_AUDIT"

SECOND = 10**9
_STREAM_NOT_FOUND = 10059
_DESCRIPTION = "tokenherd installation "

_NEWEST_WINS = {"max_msgs_per_subject": 1, "duplicate_window": 5 * SECOND}
_CONFIGS: dict[str, dict[str, Any]] = {
    CHANGES: {"subjects": ["tokenherd.changes.>"], "allow_direct": True, **_NEWEST_WINS},
    WORK: {"subjects": ["tokenherd.work.>"], "retention": "workqueue", **_NEWEST_WINS},
    JOURNAL: {"subjects": ["tokenherd.journal.>"], **_NEWEST_WINS},
    AUDIT: {
        "subjects": ["tokenherd.audit.>"],
        "max_age": 400 * 86400 * SECOND,  # Longer than any token lives.
        "max_bytes": 2**30,
        "duplicate_window": 120 * SECOND,
        "deny_delete": True,
        "deny_purge": True,
    },
}


class _Config(Struct, frozen=True):
    description: str = ""


class _Info(Answer):
    config: _Config = _Config()
    created: str = ""


async def ensure_streams(bus: Bus, installation: str) -> dict[str, str]:
    """Returns when each was created: a later answer that differs means that its data was lost."""
    created = {}
    for name, config in _CONFIGS.items():
        try:
            info = await bus.api(f"STREAM.INFO.{name}", None, _Info)
        except Refused as refusal:
            if refusal.code != _STREAM_NOT_FOUND:
                raise
            wanted = {"name": name, "description": _DESCRIPTION + installation, "storage": "file", **config}
            await bus.api(f"STREAM.CREATE.{name}", wanted, Answer)
            info = await bus.api(f"STREAM.INFO.{name}", None, _Info)
        _check_holder(info.config.description, installation)
        created[name] = info.created
    return created


def _check_holder(description: str, installation: str) -> None:
    holder = description.removeprefix(_DESCRIPTION)
    if description.startswith(_DESCRIPTION) and holder != installation:
        raise TokenherdError(
            f"this NATS account serves the installation {holder!r}, not {installation!r}: "
            "use that --name, or give each installation an account of its own"
        )
