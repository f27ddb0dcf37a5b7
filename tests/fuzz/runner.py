"""Feeds mutated inputs to each target in a child process, under caps, and reports what went wrong."""

import argparse
import multiprocessing
import os
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.fuzz.mutation import Encoded, mutated
from tokenherd.model.errors import TokenherdError

SECRET = "s3cr3tQZ" * 4  # Each credential in a sample has it. Any 15 characters of it have the first 8.
MEMORY = 512 * 2**20  # Beyond what the child starts with.

_FORBIDDEN = ("socket.", "subprocess.", "os.exec", "os.fork", "os.posix_spawn", "os.system")


class Target(NamedTuple):
    samples: Sequence[Encoded]
    readers: Sequence[
        Callable[[bytes], object]
    ]  # They take turns, in an empty folder. Each returns its warnings.


def main(targets):
    parser = argparse.ArgumentParser(prog="make fuzz", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=10, help="for each target")
    parser.add_argument("--inputs", type=int, default=sys.maxsize, help="stop each target after so many")
    parser.add_argument("--target", action="append", choices=targets, help="default: all")
    parser.add_argument("--cpu", type=float, default=5, help="the seconds of CPU that one input may take")
    parser.add_argument("--save", type=Path, help="a folder for the first input of each finding")
    options = parser.parse_args()
    findings = [each for name in options.target or targets for each in _fuzz(name, targets[name], options)]
    return 1 if findings else 0


def _fuzz(name, target, options):
    counts, findings = Counter(), {}
    for number, outcome in _outcomes(target, options):
        counts[outcome] += 1
        if outcome not in ("read", "refused"):
            findings.setdefault(outcome, number)
    print(
        f"{name}: {counts.total():,} inputs, {counts['read']:,} read, {counts['refused']:,} refused, "
        f"{len(findings)} findings"
    )
    for finding, number in findings.items():
        print(f"  {finding} ({counts[finding]} inputs, first number {number})", flush=True)
        if options.save:
            options.save.mkdir(parents=True, exist_ok=True)
            (options.save / f"{name}-{options.seed}-{number}").write_bytes(
                _input(target, options.seed, number)
            )
    return findings


def _input(target, seed, number):
    return mutated(target.samples, random.Random(f"{seed} {number}"))


def _outcomes(target, options):
    """A child that dies is replaced by one that goes on with the next input."""
    deadline, number = time.monotonic() + options.seconds, 0
    while number < options.inputs and time.monotonic() < deadline:
        receiver, sender = multiprocessing.Pipe(duplex=False)
        with tempfile.TemporaryDirectory() as folder:
            child = multiprocessing.get_context("fork").Process(
                target=_work, args=(target, options, number, deadline, Path(folder).resolve(), sender)
            )
            child.start()
            sender.close()
            with receiver, suppress(EOFError):
                while True:
                    yield number, receiver.recv()
                    number += 1
            child.join()
        if child.exitcode > 0:
            sys.exit("error: the fuzzer itself failed")
        if child.exitcode < 0:
            cause = signal.Signals(-child.exitcode)
            yield number, "the cap on CPU time" if cause is signal.SIGPROF else f"killed by {cause.name}"
            number += 1


def _work(target, options, first, deadline, folder, sender):
    _confine(folder)
    for number in count(first):
        if number >= options.inputs or time.monotonic() >= deadline:
            return
        content, read = _input(target, options.seed, number), target.readers[number % len(target.readers)]
        # SIGPROF has no handler, so it also ends a child that is stuck in C code, such as a pattern.
        signal.setitimer(signal.ITIMER_PROF, options.cpu)
        outcome = _outcome(read, content)
        signal.setitimer(signal.ITIMER_PROF, 0)
        sender.send(outcome)


def _outcome(read, content):
    limit = sys.getrecursionlimit()
    try:
        outcome, said = "read", read(content)
    except TokenherdError as error:
        outcome, said = "refused", error
    except MemoryError:
        return "the cap on memory"
    except Exception as error:
        frames = [(each.f_code, line) for each, line in traceback.walk_tb(error.__traceback__)]
        code, line = ([each for each in frames if "/tokenherd/" in each[0].co_filename] or frames)[-1]
        return f"{type(error).__name__} in {code.co_name} ({Path(code.co_filename).name}:{line})"
    finally:
        sys.setrecursionlimit(limit)  # `usage` raises it, and the next reader must not gain by that.
    return f"a secret in what {read.__name__} says" if SECRET[:8] in str(said) else outcome


def _confine(folder):
    """A kubeconfig names programs, files and servers, and a mutated one may name any."""

    def refuse(event, arguments):
        if event.startswith(_FORBIDDEN):
            raise RuntimeError(f"a parser must not cause {event}")
        if event == "open" and not isinstance(arguments[0], int):
            path = os.path.abspath(os.fsdecode(arguments[0]))  # noqa: PTH100 - Path.resolve can raise.
            # Besides the folder: late imports, and the file in memory from which OpenSSL takes a key.
            if not (
                f"{path}/".startswith((f"{folder}/", "/proc/self/fd/")) or path.endswith((".py", ".pyc"))
            ):
                raise PermissionError(13, "Permission denied")

    os.chdir(folder)
    tempfile.tempdir = str(folder)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":  # macOS does not enforce it.
        most = psutil.Process().memory_info().vms + MEMORY
        resource.setrlimit(resource.RLIMIT_AS, (most, most))
    sys.addaudithook(refuse)
