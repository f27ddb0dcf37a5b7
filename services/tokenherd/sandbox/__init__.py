"""A real control plane and NATS on loopback, for the demo, the tests and trying things.

Everything here blocks: call it from a thread in async code. Importing it needs no extra.
"""

from tokenherd.embedded_nats.binary import ensure_nats_server, find_nats_server
from tokenherd.embedded_nats.child import Child
from tokenherd.embedded_nats.folders import PrivateFolder
from tokenherd.embedded_nats.ports import ReservedPort
from tokenherd.embedded_nats.server import NatsServer
from tokenherd.sandbox.control_plane import Sandbox
from tokenherd.sandbox.tools import ensure_tools

__all__ = [
    "Child",
    "NatsServer",
    "PrivateFolder",
    "ReservedPort",
    "Sandbox",
    "ensure_nats_server",
    "ensure_tools",
    "find_nats_server",
]
