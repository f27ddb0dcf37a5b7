"""Parsers with one fault each, to show that the fuzzer finds it. Its test runs this module."""

import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.fuzz.mutation import Encoded
from tests.fuzz.runner import MEMORY, SECRET, Target, main
from tokenherd.model.errors import TokenherdError


def quoting(_):
    raise TokenherdError(f"{SECRET[3:20]}... is no token")


with tempfile.NamedTemporaryFile() as outside:
    readers = {
        "raises": lambda _: {}["key"],
        "leaks": quoting,
        "grows": lambda _: bytes(2 * MEMORY),
        "spins": lambda _: re.fullmatch("(a+)+b", "a" * 99),
        "dies": lambda _: os.kill(os.getpid(), signal.SIGKILL),
        "runs": lambda _: subprocess.run([sys.executable, "-c", ""], check=False),
        "opens-a-socket": lambda _: socket.socket(),
        "reads-outside": lambda _: Path(outside.name).read_bytes(),
    }
    sys.exit(main({name: Target([Encoded(str, "text")], [read]) for name, read in readers.items()}))
