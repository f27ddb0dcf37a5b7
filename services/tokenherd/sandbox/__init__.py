"""A real control plane and NATS on loopback, for the demo, the tests and trying things.

Everything here blocks: call it from a thread in async code. Importing it needs no extra.
"""

from tokenherd.sandbox.child import Child
from tokenherd.sandbox.control_plane import Sandbox
from tokenherd.sandbox.folders import PrivateFolder
from tokenherd.sandbox.nats_binary import ensure_nats_server, find_nats_server
from tokenherd.sandbox.nats_server import NatsServer
from tokenherd.sandbox.own_nats import default_nats_url, find_private_nats, private_nats
from tokenherd.sandbox.ports import ReservedPort
from tokenherd.sandbox.tools import Tools, ensure_tools

__all__ = [
    "Child",
    "NatsServer",
    "PrivateFolder",
    "ReservedPort",
    "Sandbox",
    "Tools",
    "default_nats_url",
    "ensure_nats_server",
    "ensure_tools",
    "find_nats_server",
    "find_private_nats",
    "private_nats",
]
