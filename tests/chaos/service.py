"""`tokenherd` as the chaos run starts it: with short watches, a settable clock, and perhaps a safeguard less.

python service.py SAFEGUARD COMMAND
"""

import mmap
import os
import struct
import sys
import time
from pathlib import Path
from unittest.mock import patch

from tokenherd.cli import main
from tokenherd.kube import client
from tokenherd.reconciler.reconcile import Reconcile

WATCH_SECONDS = (4, 8)  # So that a silent watch is given up within a short run.


async def _recover_nothing(_self):
    pass


async def _patch_any_version(self, seen, body, subresource=""):
    return await self.amend(seen, body, "tokenherd", subresource)


def _skew_the_clock(path):
    with Path(path).open("rb") as file:
        ahead, now = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), time.time
    time.time = lambda: now() + struct.unpack_from("d", ahead)[0]


REMOVALS = {
    "recovery": patch.object(Reconcile, "_recover", _recover_nothing),
    "precondition": patch.object(client.Cluster, "patch", _patch_any_version),
}

if __name__ == "__main__":
    # The gateway is one thread. Starved of CPU, it lets requests time out, and then has time only for
    # the TLS handshakes of their retries.
    os.nice(10)
    patch.object(client, "WATCH_SECONDS", WATCH_SECONDS).start()
    if clock := os.environ.get("CHAOS_CLOCK"):
        _skew_the_clock(clock)
    if (safeguard := sys.argv.pop(1)) != "nothing":
        REMOVALS[safeguard].start()
    main()
