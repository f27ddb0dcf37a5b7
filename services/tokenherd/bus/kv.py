"""Records on subjects that keep only their newest message."""

import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

from tokenherd.bus.connection import Ack, Answer, Bus, BusError, Refused, Sent, status_of
from tokenherd.model.text import versioned_json

T = TypeVar("T", bound=Struct)

_COMPRESS_FROM = 32 * 1024
_LARGEST_RECORD = 8 * 2**20  # Uncompressed. Decoding a forged one can take 25 times that.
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
    return zlib.compress(body, 1) if _COMPRESS_FROM <= len(body) <= _LARGEST_RECORD else body


def decode(body: bytes, kind: type[T]) -> T | None:
    if body and not body.startswith(b"{"):
        try:
            body = zlib.decompressobj().decompress(body, _LARGEST_RECORD)
        except zlib.error:
            return None
    return versioned_json.load(body, kind)


async def read(bus: Bus, stream: str, subject: str, kind: type[T]) -> Stored[T]:
    (message,) = await _read(bus, stream, [subject])
    return Stored(message.seq, decode(message.data, kind))


async def read_all(bus: Bus, stream: str, subjects: Iterable[str]) -> list[bytes]:
    return [message.data for message in await _read(bus, stream, subjects)]


async def last_sequences(bus: Bus, stream: str, subjects: Iterable[str]) -> list[int]:
    return [message.seq for message in await _read(bus, stream, subjects)]


async def _read(bus: Bus, stream: str, subjects: Iterable[str]) -> list[_Message]:
    """Never stale. A direct get is quicker, but with replicas only the leader is sure to have the newest."""
    if bus.read_directly.get(stream):
        sent = [await bus.send(f"$JS.API.DIRECT.GET.{stream}.{subject}", b"") for subject in subjects]
        return [await _from_any_server(each) for each in sent]
    requests = (msgspec.json.encode({"last_by_subj": subject}) for subject in subjects)
    sent = [await bus.send(f"$JS.API.STREAM.MSG.GET.{stream}", request) for request in requests]
    return [await _from_the_leader(each) for each in sent]


async def _from_any_server(sent: Sent) -> _Message:
    reply = await sent.reply()
    if (status := status_of(reply)) == "404":
        return _NOTHING
    # The server's header comes after any that the message was published with, and so replaces it.
    sequence = (reply.headers or {}).get("Nats-Sequence", "")
    if not sequence.isdecimal():
        raise BusError(f"reading a stream gave status {status or 'none, and no sequence'}")
    return _Message(int(sequence), reply.data)


async def _from_the_leader(sent: Sent) -> _Message:
    with _unless_missing():
        return (await sent.answer(_Got)).message
    return _NOTHING


@contextmanager
def _unless_missing() -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        if refusal.code not in _NO_MESSAGE:
            raise


async def swap(bus: Bus, subject: str, expected: int, record: Struct) -> int | None:
    """Stores the record if the subject's last sequence is the expected one. None: someone else came first."""
    return await swapped(await send_swap(bus, subject, expected, encode(record)))


async def send_swap(bus: Bus, subject: str, expected: int, body: bytes) -> Sent:
    headers = {"Nats-Expected-Last-Subject-Sequence": str(expected)}
    if expected:
        # With replicas, NATS 2.9 can let two publishes with the same expectation both win.
        headers["Nats-Msg-Id"] = f"{subject}:{expected}"
    return await bus.send(subject, body, headers)


async def swapped(sent: Sent) -> int | None:
    try:
        ack = await sent.answer(Ack)
    except Refused as refusal:
        if refusal.code not in _WRONG_SEQUENCE:
            raise
        return None
    return None if ack.duplicate else ack.seq


async def exists(bus: Bus, stream: str, sequence: int) -> bool:
    """By the stream's leader."""
    with _unless_missing():
        return bool(await bus.api(f"STREAM.MSG.GET.{stream}", {"seq": sequence}, Answer))
    return False


async def forget(bus: Bus, stream: str, sequence: int) -> None:
    """Deletes one message, and no newer one on its subject. nats-py would also overwrite it on disk."""
    with _unless_missing():
        await bus.api(f"STREAM.MSG.DELETE.{stream}", {"seq": sequence, "no_erase": True}, Answer)
