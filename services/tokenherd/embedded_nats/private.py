"""The nats-server that `tokenherd run` keeps for itself, and how other commands find it."""

import fcntl
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import quote

import msgspec

from tokenherd.embedded_nats.folders import state_folder, write_private
from tokenherd.embedded_nats.server import NatsServer, server_id_at
from tokenherd.model.errors import TokenherdError
from tokenherd.model.settings import DEFAULT_NATS_URL

ADDRESS_FILE = "address.json"


class Address(msgspec.Struct, frozen=True):
    url: str
    port: int
    server_id: str | None


@contextmanager
def private_nats(name: str, on_death: Callable[[TokenherdError], object] | None = None) -> Iterator[str]:
    """Run the installation's own server and yield its URL. Its data is kept for the next run.

    If the server ends before the block does, `on_death` gets the reason, on another thread.
    """
    folder = _folder_of(name)
    server = NatsServer(folder=folder)
    leaving = threading.Event()

    def report_death() -> None:
        reason = server.process.exit_error()
        if on_death and not leaving.is_set():
            on_death(reason)

    with ExitStack() as stack:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context((folder / "lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            stack.enter_context(server)
            address = Address(server.url, server.port, server_id_at(server.port))
            published = write_private(folder / ADDRESS_FILE, msgspec.json.encode(address).decode())
        except BlockingIOError:
            raise TokenherdError(
                f"another `tokenherd run` named {name!r} is using {folder}: stop it, or choose another --name"
            ) from None
        except OSError as error:
            raise TokenherdError(
                f"cannot keep NATS data in {folder} (TOKENHERD_STATE_DIR moves it): {error}"
            ) from error
        stack.callback(published.unlink, missing_ok=True)
        stack.callback(leaving.set)
        threading.Thread(target=report_death, name="nats-server", daemon=True).start()
        yield server.url


def default_nats_url(name: str) -> str:
    """For when the user has named no server."""
    return find_private_nats(name) or DEFAULT_NATS_URL


def find_private_nats(name: str) -> str | None:
    """The URL of the installation's own server, if that is running now."""
    try:
        address = msgspec.json.decode((_folder_of(name) / ADDRESS_FILE).read_bytes(), type=Address)
    except (OSError, msgspec.DecodeError):
        return None
    # A killed `run` leaves its file behind, and its port may since have gone to someone else.
    running = server_id_at(address.port)
    return address.url if running and running == address.server_id else None


def _folder_of(name: str) -> Path:
    return state_folder() / f"nats-{quote(name, safe='')}"
