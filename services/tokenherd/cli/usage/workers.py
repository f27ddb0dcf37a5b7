"""Adds up large logs on several cores. The workers are forked, so that all of them hash a request alike."""

import os
import signal
from collections.abc import Iterator, MutableSequence
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from tempfile import SpooledTemporaryFile, TemporaryFile
from typing import IO, TYPE_CHECKING, Any

from tokenherd.cli.usage.files import Logs, Part
from tokenherd.model.errors import TokenherdError
from tokenherd.usage.reading.records import MAX_RECORD
from tokenherd.usage.tally import Selection, Tally

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

MAX_WORKERS = 8
BYTES_A_WORKER = 4 * 2**20  # For less, starting it costs more than it saves.


@contextmanager
def tallying(selection: Selection, logs: Logs | None = None) -> Iterator[Tally]:
    """With `logs`, it has added them up."""
    try:
        with ExitStack() as stack:
            tally = Tally(selection, stack.enter_context(SpooledTemporaryFile(2**20)))
            if logs and len(shares := _shares(logs, _cores())) > 1:
                _add_by_workers(tally, logs, shares, stack)
            else:
                for events in logs or ():
                    tally.add(events)
            yield tally
    except BrokenPipeError:
        raise
    except OSError as error:
        raise TokenherdError(f"{error.filename or 'a temporary file, in TMPDIR'}: {error.strerror}") from None


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _shares(logs: Logs, cores: int) -> list[list[Part]]:
    """What each worker reads. A pipe has no size, and so gets no workers."""
    count = min(cores, MAX_WORKERS, sum(logs.sizes.values()) // BYTES_A_WORKER)
    if count < 2:
        return []
    sized = [
        (min(part.end, size) - part.start, part)
        for file, size in logs.sizes.items()
        for part in _parts(file, size, min(count, size // BYTES_A_WORKER))
    ]
    shares: list[list[Part]] = [[] for _ in range(count)]
    loads = [0] * count
    for size, part in sorted(sized, reverse=True):
        least = loads.index(min(loads))
        shares[least].append(part)
        loads[least] += size
    return list(filter(None, shares))


def _parts(file: str, size: int, count: int) -> list[Part]:
    """Only a file of JSON lines is cut, and only between two of them."""
    cuts = {0, Part(file).end}
    with Path(file).open("rb") as log:
        for number in range(1, count) if log.read(2) == b'{"' else ():
            log.seek(size * number // count)
            log.readline(MAX_RECORD)
            if log.readline(MAX_RECORD).endswith((b"}\n", b"}\r\n")) and log.read(2) == b'{"':
                cuts.add(log.tell() - 2)
    return [Part(file, start, end) for start, end in pairwise(sorted(cuts))]


def _add_by_workers(tally: Tally, logs: Logs, shares: list[list[Part]], stack: ExitStack) -> None:
    import multiprocessing

    context, workers = multiprocessing.get_context("fork"), []
    done: Any = context.RawArray("q", len(shares))
    for number, share in enumerate(shares):
        spill, (answer, sender) = stack.enter_context(TemporaryFile()), context.Pipe(duplex=False)  # noqa: SIM115
        worker = context.Process(
            target=_work, args=(logs, share, tally.selection, spill, sender, done, number)
        )
        worker.start()
        stack.callback(worker.kill)
        sender.close()
        workers.append((answer, spill))
    with logs.progress() as advance:
        shown = 0
        for answer, spill in workers:
            while not answer.poll(0.1):
                advance((so_far := sum(done)) - shown)
                shown = so_far
            try:
                result = answer.recv()
            except EOFError:
                raise TokenherdError("a process that was reading the logs has died") from None
            if isinstance(result, Exception):
                raise result
            subtotal, read, clouds, has_reads = result
            tally.include(subtotal, spill)
            logs.read_so_far |= read
            logs.clouds |= clouds
            logs.has_reads |= has_reads
    logs.finish()


def _work(
    logs: Logs,
    share: list[Part],
    selection: Selection,
    spill: IO[bytes],
    sender: "Connection",
    done: MutableSequence[int],
    number: int,
) -> None:
    def advance(size: int) -> None:
        done[number] += size

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it with no traceback.
    try:
        tally = Tally(selection, spill)
        for part in share:
            for events in logs.read(part, advance):
                tally.add(events)
        sender.send((tally.subtotal(), logs.read_so_far, logs.clouds, logs.has_reads))
    except Exception as error:
        sender.send(error)
