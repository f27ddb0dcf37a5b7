"""Follows one key of a delivered Secret, and runs a command with each value. The value is never printed."""

import math
import os
import signal
import time
from contextlib import suppress
from subprocess import PIPE, Popen
from typing import NoReturn

import anyio
from msgspec import Struct

from tokenherd.cli.delivery.secret import Delivered, NoToken, Target, damaged, read_delivered
from tokenherd.cli.output import print_line
from tokenherd.concurrency import task_group
from tokenherd.kube.auth.credentials import ConnectionConfig
from tokenherd.kube.decoding import Metadata, decode
from tokenherd.kube.errors import KubeError
from tokenherd.kube.http import api
from tokenherd.kube.http.transport import Transport
from tokenherd.kube.objects import read_secret
from tokenherd.model.errors import TokenherdError
from tokenherd.model.text.phrases import some_of
from tokenherd.model.text.times import rfc3339

POLL_SECONDS = 1  # Without the right to watch, and while there is no token or no connection.
WATCH_SECONDS = 60
LONGEST_BACKOFF_SECONDS = 60


class _Object(Struct):
    metadata: Metadata


class _Event(Struct):
    type: str
    object: _Object


class Sync:
    def __init__(self, target: Target, key: str, command: list[str], timeout: float) -> None:
        self._target, self._key, self._command, self._timeout = target, key, command, timeout
        self._value = b""  # The newest. Empty while there is none.
        self._seen: Metadata | None = None  # Of the Secret that it came from.
        self._may_watch = True
        self._trouble = ""

    async def run(self, config: ConnectionConfig, once: bool) -> bool:
        """Returns whether it ended well: by a signal, or with `once` by the command's success."""
        self._changed = anyio.Event()
        ended_well = not once

        async def work() -> None:
            nonlocal ended_well
            await self._read(transport)  # Only at the start is an error fatal.
            if once:
                ended_well = bool(self._value) and await self._push(self._value)
                tasks.cancel_scope.cancel()
            else:
                tasks.start_soon(self._push_each_value)
                await self._follow(transport)

        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            async with Transport(config) as transport, task_group() as tasks:
                tasks.start_soon(work)
                await anext(signals)
                tasks.cancel_scope.cancel()
        return ended_well

    async def _follow(self, transport: Transport) -> NoReturn:
        while True:
            try:
                await self._wait_for_change(transport)
                await self._read(transport)
            except TokenherdError as error:
                # A server that has just started refuses everything, so a watch is tried again.
                self._seen, self._may_watch = None, True
                self._report(str(error))

    async def _read(self, transport: Transport) -> None:
        value, self._seen = b"", None
        try:
            found = await read_delivered(transport, self._target)
            value, self._seen = self._value_in(found), found.secret.metadata
        except NoToken as reason:
            self._report(str(reason))
        else:
            self._report("")
        if value != self._value:
            self._value = value
            self._changed.set()

    def _value_in(self, found: Delivered) -> bytes:
        data = found.secret.data
        if value := data.get(self._key) or (found.token.encode() if self._key == "token" else b""):
            return value
        if self._key == "token" or (found.delivery and self._key in found.delivery.keys):
            raise damaged(self._target)
        name = found.secret.metadata.name
        raise TokenherdError(f"the Secret {name} has no key {self._key}; it has {some_of(sorted(data), 20)}")

    async def _wait_for_change(self, transport: Transport) -> None:
        """It may return with no change."""
        if (seen := self._seen) is None:
            await anyio.sleep(POLL_SECONDS)
            return
        soonest = anyio.current_time() + POLL_SECONDS
        if self._may_watch:
            try:
                if await _changes_under_watch(transport, seen):
                    return
            except KubeError as error:
                self._may_watch = not error.is_forbidden
        await anyio.sleep_until(soonest)
        while not self._may_watch:
            secret = await read_secret(transport, seen.namespace, seen.name)
            if secret is None or secret.metadata.resource_version != seen.resource_version:
                return
            await anyio.sleep(POLL_SECONDS)

    async def _push_each_value(self) -> NoReturn:
        """One command at a time, so that an older value never lands after a newer one."""
        pushed, backoff = b"", 1
        while True:
            self._changed, value, pause = anyio.Event(), self._value, math.inf
            if value and value != pushed:
                if await self._push(value, f"Trying again in {backoff} s."):
                    pushed, backoff = value, 1
                else:
                    pushed, pause, backoff = b"", backoff, min(2 * backoff, LONGEST_BACKOFF_SECONDS)
            with anyio.move_on_after(pause):
                await self._changed.wait()
                backoff = 1

    async def _push(self, value: bytes, if_it_fails: str = "") -> bool:
        program = self._command[0]  # Its arguments may hold credentials of their own.
        if failure := await _run(self._command, value, self._timeout):
            _log(f"{program} {failure}. {if_it_fails}")
        else:
            _log(f"{program} took the {self._key} of {self._target}.")
        return not failure

    def _report(self, trouble: str) -> None:
        if trouble != self._trouble:
            _log(trouble or f"{self._target} can be read again.")
            self._trouble = trouble


async def _changes_under_watch(transport: Transport, seen: Metadata) -> bool:
    """A role that names the Secret allows this watch. It starts with the Secret as the server has it."""
    params = {
        "watch": "1",
        "fieldSelector": f"metadata.name={seen.name}",
        "resourceVersion": "0",
        "timeoutSeconds": str(WATCH_SECONDS),
    }
    path = api.collection("v1", "secrets", seen.namespace)
    async with transport.stream(path, params=params, timeout=WATCH_SECONDS + 5) as lines:
        # A Secret that is gone by now gives no first event.
        with anyio.move_on_after(POLL_SECONDS) as first_event:
            async for line in lines:
                first_event.deadline = math.inf
                event = decode(line, _Event)
                if event.type != "ADDED" or event.object.metadata.resource_version != seen.resource_version:
                    return event.type == "MODIFIED"
    return False


async def _run(command: list[str], value: bytes, timeout: float) -> str:
    """How it failed, or empty. It has a session of its own, so that its children can be killed with it."""
    try:
        # asyncio's pipes would log an error for a command that exits without reading, as it may.
        process = Popen(command, stdin=PIPE, start_new_session=True)  # noqa: ASYNC220
    except OSError as error:
        return f"could not be run: {error.strerror}"
    try:
        with anyio.move_on_after(timeout):
            await anyio.to_thread.run_sync(process.communicate, value, abandon_on_cancel=True)
            return f"exited with status {process.returncode}" if process.returncode else ""
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    return f"was killed after {timeout:g} s"


def _log(text: str) -> None:
    print_line(f"{rfc3339(time.time())} {text}".rstrip(), err=True)
