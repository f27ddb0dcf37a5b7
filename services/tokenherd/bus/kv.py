"""Records on subjects that keep only their newest message."""

import zlib
from collections.abc import Iterable
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

from tokenherd.bus.connection import Answer, Bus, BusError, Refused, Sent, status_of
from tokenherd.model.text import versioned_json

T = TypeVar("T", bound=Struct)

_COMPRESS_FROM = 32 * 1024
_LARGEST_RECORD = 64 * 2**20
_NO_MESSAGE = (10037, 10043, 10057)
_WRONG_SEQUENCE = (10071, 10158, 10164)


class Stored(Struct, Generic[T], frozen=True):
    sequence: int  # 0 if the subject is empty.
    record: T | None  # None too if what is there cannot be read.


class _Message(Struct, frozen=True):
    seq: int = 0
    data: bytes = b""


_NOTHING = _Message()


class _Got(Answer):
    message: _Message = _NOTHING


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
    return versioned_json.load(body, kind)


class _Asked(Generic[T]):
    """A read that is under way."""

    def __init__(self, sent: Sent, kind: type[T], *, direct: bool) -> None:
        self._sent, self._kind, self._direct = sent, kind, direct

    async def stored(self) -> Stored[T]:
        message = await (self._from_any_server() if self._direct else self._from_the_leader())
        return Stored(message.seq, decode(message.data, self._kind))

    async def _from_any_server(self) -> _Message:
        reply = await self._sent.reply()
        if (status := status_of(reply)) == "404":
            return _NOTHING
        # The server's header comes after any that the message was published with, and so replaces it.
        sequence = (reply.headers or {}).get("Nats-Sequence", "")
        if not sequence.isdecimal():
            raise BusError(f"reading a stream gave status {status or 'none, and no sequence'}")
        return _Message(int(sequence), reply.data)

    async def _from_the_leader(self) -> _Message:
        try:
            return (await self._sent.answer(_Got)).message
        except Refused as refusal:
            if refusal.code not in _NO_MESSAGE:
                raise
            return _NOTHING


async def _ask(bus: Bus, stream: str, subject: str, kind: type[T]) -> _Asked[T]:
    """Never stale. A direct get is quicker, but with replicas only the leader is sure to have the newest."""
    if bus.read_directly.get(stream):
        return _Asked(await bus.send(f"$JS.API.DIRECT.GET.{stream}.{subject}", b""), kind, direct=True)
    request = msgspec.json.encode({"last_by_subj": subject})
    return _Asked(await bus.send(f"$JS.API.STREAM.MSG.GET.{stream}", request), kind, direct=False)


async def read(bus: Bus, stream: str, subject: str, kind: type[T]) -> Stored[T]:
    return await (await _ask(bus, stream, subject, kind)).stored()


async def read_all(bus: Bus, stream: str, subjects: Iterable[str], kind: type[T]) -> list[T | None]:
    asked = [await _ask(bus, stream, subject, kind) for subject in subjects]
    return [(await each.stored()).record for each in asked]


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


async def exists(bus: Bus, stream: str, sequence: int) -> bool:
    """By the stream's leader."""
    try:
        await bus.api(f"STREAM.MSG.GET.{stream}", {"seq": sequence}, Answer)
    except Refused as refusal:
        if refusal.code not in _NO_MESSAGE:
            raise
        return False
    return True


async def forget(bus: Bus, stream: str, sequence: int) -> None:
    """Deletes one message, and no newer one on its subject. nats-py would also overwrite it on disk."""
    try:
        await bus.api(f"STREAM.MSG.DELETE.{stream}", {"seq": sequence, "no_erase": True}, Answer)
    except Refused as refusal:
        if refusal.code not in _NO_MESSAGE:
            raise
