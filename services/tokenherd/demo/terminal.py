"""Runs a command on a pseudo-terminal."""

import errno
import os
import pty
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path


def on_terminal(
    command: Sequence[str], environment: Mapping[str, str], columns: int, folder: Path | None = None
) -> tuple[int, str]:
    """Its exit status and all that it showed, escapes included."""
    settings = {name: value for name, value in environment.items() if name != "NO_COLOR"}
    settings |= {"TERM": "xterm-256color", "COLUMNS": str(columns)}
    screen, line = pty.openpty()
    with os.fdopen(screen, "rb", buffering=0) as reader:
        try:
            process = subprocess.Popen(
                command, stdin=line, stdout=line, stderr=line, env=settings, cwd=folder
            )
        finally:
            os.close(line)
        shown = bytearray()
        try:
            while chunk := reader.read(65536):
                shown += chunk
        except OSError as error:
            if error.errno != errno.EIO:  # How Linux says that the other side has closed.
                raise
    return process.wait(), shown.decode().replace("\r\n", "\n")
