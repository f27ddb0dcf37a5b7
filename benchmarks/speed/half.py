"""A reconciler with only its router, or only its workers, so that each one's CPU time can be read."""

import sys

from tokenherd.cli import main
from tokenherd.reconciler import service

if sys.argv.pop(1) == "router":
    service.LANE_SLOTS.clear()
else:
    service.ROUTER_SLOTS = 0
main()
