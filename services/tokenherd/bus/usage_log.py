"""The two streams about tokens' use. The collector and `usage --publish` make them."""

import zlib
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any

import msgspec
from msgspec import Struct

from tokenherd.bus import kv
from tokenherd.bus.audit_log.replay import Extent, replay
from tokenherd.bus.connection import AT_ONCE, Answer, Bus, Refused
from tokenherd.bus.streams import AUDIT, LAST_USE, STREAM_NOT_FOUND, USAGE, ensure_stream, stream_info
from tokenherd.concurrency import in_batches
from tokenherd.model.events.subjects import escape
from tokenherd.model.last_use import NOT_OBSERVED, LastUse
from tokenherd.model.settings import Settings
from tokenherd.usage.stream.batch import Batch
from tokenherd.usage.stream.last_use import Lifetime, last_use_of
from tokenherd.usage.stream.projection import OBSERVED, Observed, Seen, key_of
from tokenherd.usage.tally import EARLIEST
from tokenherd.usage.uses import Credential

_CONFIGS: dict[str, dict[str, Any]] = {
    USAGE: {"subjects": ["tokenherd.usage.>"], "max_age": 90 * 86400, "max_bytes": 2**30},
    LAST_USE: {
        "subjects": ["tokenherd.last-use.>"],
        "max_msgs_per_subject": 1,
        "max_msgs": 200_000,  # NATS holds each subject in memory.
        "duplicate_window": 5,
    },
}


class _State(Struct):
    messages: int
    first_ts: datetime


class _Limits(Struct):
    max_msgs: int


class Info(Answer):
    state: _State | None = None
    config: _Limits | None = None


async def ensure_usage_streams(bus: Bus, settings: Settings) -> None:
    """They start with as many replicas as the audit stream has."""
    replicas = (await stream_info(bus, AUDIT)).config.num_replicas
    for name, config in _CONFIGS.items():
        await ensure_stream(bus, name, config, msgspec.structs.replace(settings, stream_replicas=replicas))


async def read_info(bus: Bus, stream: str) -> Info | None:
    try:
        return await bus.api(f"STREAM.INFO.{stream}", None, Info)
    except Refused as refusal:
        if refusal.code != STREAM_NOT_FOUND:
            raise
        return None


def subject_of(cluster: str, key: str) -> str:
    return f"tokenherd.last-use.{escape(cluster)}.{key}"


async def publish_batch(bus: Bus, cluster: str, batch: Batch) -> None:
    """Raises TooLarge. The id only spares NATS a repeat: a reader counts each request once anyway."""
    body, subject = zlib.compress(msgspec.json.encode(batch), 3), f"tokenherd.usage.{escape(cluster)}"
    await bus.publish(subject, body, {"Nats-Msg-Id": sha256(subject.encode() + body).hexdigest()})


async def replay_batches(bus: Bus, cluster: str, visit: Callable[[Batch | None], object]) -> Extent:
    """A message that is no batch is visited as None."""
    subject = f"tokenherd.usage.{escape(cluster)}"
    return await replay(bus, subject, 1, lambda body: visit(kv.decode(body, Batch)), stream=USAGE)


async def read_last_uses(bus: Bus, tokens: Sequence[Lifetime]) -> list[LastUse]:
    info = await read_info(bus, LAST_USE)
    if not (info and info.state and info.config):
        return [NOT_OBSERVED] * len(tokens)
    # A full stream has forgotten the tokens that were last used before its oldest record.
    whole_since = info.state.first_ts if 0 < info.config.max_msgs <= info.state.messages else EARLIEST
    subjects = [
        (
            subject_of(each.cluster, key_of(each.credential)),
            subject_of(each.cluster, key_of(Credential(each.credential.namespace, each.credential.account))),
        )
        for each in tokens
    ]
    seen: dict[str, Seen | None] = {}
    for some in in_batches({subject for pair in subjects for subject in pair}, AT_ONCE):
        bodies = await kv.read_all(bus, LAST_USE, some)
        seen |= {subject: kv.decode(body, Seen) for subject, body in zip(some, bodies, strict=True)}
    observed = {}
    for cluster in {each.cluster for each in tokens}:
        record = (await kv.read(bus, LAST_USE, subject_of(cluster, OBSERVED), Observed)).record or Observed()
        observed[cluster] = [
            (max(start, whole_since), end) for start, end in record.periods if end >= whole_since
        ]
    now = datetime.now(UTC)
    return [
        last_use_of(token, seen[own], seen[unnamed], observed[token.cluster], now)
        for token, (own, unnamed) in zip(tokens, subjects, strict=True)
    ]
