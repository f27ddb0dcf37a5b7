"""Loopback ports that stay ours while a server starts or is down."""

import socket
import sys

LOOPBACK = "127.0.0.1"


class ReservedPort:
    """A socket that is bound but never listens.

    Linux gives its port to nobody who asks for a free one, refuses connections to it, and still lets a
    server that sets SO_REUSEADDR (Go and asyncio do) listen there.
    """

    def __init__(self) -> None:
        self._socket = socket.socket()
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._socket.bind((LOOPBACK, 0))
        self.number: int = self._socket.getsockname()[1]
        if sys.platform != "linux":
            self._socket.close()  # Other systems would refuse the server too.

    def __enter__(self) -> int:
        return self.number

    def __exit__(self, *_: object) -> None:
        self._socket.close()
