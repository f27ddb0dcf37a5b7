"""A child process that cannot outlive its parent.

Each program joins the process group of a keeper: a shell that reads a pipe which only the parent holds.
However the parent ends, the kernel closes the pipe, and the keeper kills the group. The keeper exists before
the program does, so no moment is unprotected. Unlike PR_SET_PDEATHSIG, this works outside Linux, covers
grandchildren, and does not fire when the starting thread ends.
"""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from tokenherd.model.errors import TokenherdError

KEEPER = "trap '' HUP INT TERM; read -r _; kill -s KILL 0"
LOG_TAIL_BYTES = 4096
POLL_SECONDS = 0.02


class Child:
    """Starts `argv` at once and appends its output to `log`. `env`, when given, is its whole environment."""

    def __init__(
        self,
        argv: Sequence[str | Path],
        *,
        log: Path,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        name: str | None = None,
    ) -> None:
        self.name = name or Path(argv[0]).name
        self.log = log
        self._keeper = subprocess.Popen(
            ["/bin/sh", "-c", KEEPER],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        try:
            with open(log, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as output:
                self._log_start = output.tell()
                self._program = subprocess.Popen(
                    argv,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=env,
                    cwd=cwd,
                    process_group=self._keeper.pid,
                )
        except BaseException as error:
            self._end_group()
            if isinstance(error, OSError):
                raise TokenherdError(f"cannot start {self.name}: {error}") from error
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def pid(self) -> int:
        return self._program.pid

    @property
    def returncode(self) -> int | None:
        """None while it runs. Negative when a signal ended it."""
        return self._program.poll()

    def signal(self, number: int) -> None:
        self._program.send_signal(number)

    def wait(self, timeout: float | None = None) -> int:
        """Wait for it to end by itself, or raise `subprocess.TimeoutExpired`."""
        return self._program.wait(timeout)

    def stop(self, timeout: float = 10) -> int:
        """Ask it to end, kill it after `timeout` seconds, and return its exit status."""
        try:
            self.signal(signal.SIGTERM)
            self.signal(signal.SIGCONT)  # A paused program would never see the request.
            self.wait(timeout)
        except subprocess.TimeoutExpired:
            pass
        finally:
            status = self.kill()
        return status

    def kill(self) -> int:
        """Kill it and whatever it started, and return its exit status."""
        self._program.kill()
        self._end_group()
        return self.wait()

    def raise_if_dead(self) -> None:
        if self.returncode is not None:
            raise self.exit_error()

    def exit_error(self) -> TokenherdError:
        """Wait for its end, and describe it."""
        status = self.wait()
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        return TokenherdError(f"{self.name} {how}; {self._last_log_line()}")

    def wait_until(self, ready: Callable[[], object], timeout: float = 120) -> None:
        """Poll `ready`, but give up as soon as the program dies."""
        deadline = time.monotonic() + timeout
        while not ready():
            self.raise_if_dead()
            if time.monotonic() > deadline:
                raise TokenherdError(
                    f"{self.name} was not ready after {timeout:g} s; {self._last_log_line()}"
                )
            time.sleep(POLL_SECONDS)

    def _end_group(self) -> None:
        assert self._keeper.stdin
        # A line, not only the close: a fork of this process may hold the pipe too.
        with suppress(BrokenPipeError, ValueError), self._keeper.stdin as pipe:
            pipe.write(b"\n")
        self._keeper.wait()

    def _last_log_line(self) -> str:
        try:
            with self.log.open("rb") as log:
                log.seek(max(self._log_start, log.seek(0, os.SEEK_END) - LOG_TAIL_BYTES))
                lines = log.read().decode(errors="replace").strip().splitlines()
        except OSError as error:
            return f"its log cannot be read: {error}"
        return f"its log ends: {lines[-1].strip()}" if lines else "it logged nothing"
