"""`tokenherd` as the chaos run starts it: with short watches, and perhaps with a safeguard taken out.

python service.py SAFEGUARD COMMAND
"""

import sys
from unittest.mock import patch

from tokenherd.cli import main
from tokenherd.kube import client
from tokenherd.reconciler.reconcile import Reconcile

WATCH_SECONDS = (4, 8)  # So that a silent watch is given up within a short run.


async def _recover_nothing(_self):
    pass


async def _patch_any_version(self, seen, body, subresource=""):
    return await self.amend(seen, body, "tokenherd", subresource)


REMOVALS = {
    "recovery": patch.object(Reconcile, "_recover", _recover_nothing),
    "precondition": patch.object(client.Cluster, "patch", _patch_any_version),
}

if __name__ == "__main__":
    patch.object(client, "WATCH_SECONDS", WATCH_SECONDS).start()
    if (safeguard := sys.argv.pop(1)) != "nothing":
        REMOVALS[safeguard].start()
    main()
