"""Records on subjects that keep only their newest message."""

import zlib
from collections.abc import Iterable
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

from tokenherd.bus.connection import Answer, Bus, BusError, Refused
from tokenherd.concurrency import for_each
from tokenherd.model import stored

T = TypeVar("T", bound=Struct)

_COMPRESS_FROM = 32 * 1024
_LARGEST_RECORD = 64 * 2**20
_NO_MESSAGE = (10037, 10043, 10057)
_WRONG_SEQUENCE = (10071, 10158, 10164)


class Stored(Struct, Generic[T], frozen=True):
    sequence: int  # 0 if the subject is empty.
    record: T | None  # None too if what is there cannot be read.


class _Message(Struct):
    seq: int = 0
    data: bytes = b""


class _Got(Answer):
    message: _Message = msgspec.field(default_factory=_Message)


def encode(record: Struct) -> bytes:
    """JSON, or when large, zlib of JSON. The first byte tells which."""
    body = msgspec.json.encode(record)
    return body if len(body) < _COMPRESS_FROM else zlib.compress(body, 1)


def decode(body: bytes, kind: type[T]) -> T | None:
    if body and not body.startswith(b"{"):
        try:
            body = zlib.decompressobj().decompress(body, _LARGEST_RECORD)
        except zlib.error:
            return None
    return stored.load(body, kind)


async def read(bus: Bus, stream: str, subject: str, kind: type[T]) -> Stored[T]:
    """Through the stream's leader, so never stale."""
    try:
        message = (await bus.api(f"STREAM.MSG.GET.{stream}", {"last_by_subj": subject}, _Got)).message
    except Refused as refusal:
        if refusal.code not in _NO_MESSAGE:
            raise
        return Stored(0, None)
    return Stored(message.seq, decode(message.data, kind))


async def glance(bus: Bus, stream: str, subjects: Iterable[str], kind: type[T]) -> list[T | None]:
    """By direct get, which is quicker, unless a replica could answer from before the change that woke us."""
    if bus.replicated.get(stream):
        found: dict[str, T | None] = dict.fromkeys(subjects := list(subjects))

        async def from_the_leader(subject: str) -> None:
            found[subject] = (await read(bus, stream, subject, kind)).record

        await for_each(found, from_the_leader)
        return [found[subject] for subject in subjects]
    replies = await bus.request_all(f"$JS.API.DIRECT.GET.{stream}.{subject}" for subject in subjects)
    if odd := {reply.status for reply in replies} - {"", "404"}:
        raise BusError(f"reading {stream} gave status {odd.pop()}")
    return [decode(reply.data, kind) for reply in replies]


async def swap(bus: Bus, subject: str, expected: int, record: Struct) -> int | None:
    """Stores the record if the subject's last sequence is the expected one. None: someone else came first."""
    headers = {"Nats-Expected-Last-Subject-Sequence": str(expected)}
    if expected:
        # With replicas, NATS 2.9 can let two publishes with the same expectation both win.
        headers["Nats-Msg-Id"] = f"{subject}:{expected}"
    try:
        ack = await bus.publish(subject, encode(record), headers)
    except Refused as refusal:
        if refusal.code not in _WRONG_SEQUENCE:
            raise
        return None
    return None if ack.duplicate else ack.seq


async def forget(bus: Bus, stream: str, sequence: int) -> None:
    """Deletes one message. A newer one on its subject stays."""
    try:
        await bus.api(f"STREAM.MSG.DELETE.{stream}", {"seq": sequence, "no_erase": True}, Answer)
    except Refused as refusal:
        if refusal.code not in _NO_MESSAGE:
            raise
