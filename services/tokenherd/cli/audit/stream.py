"""What `audit` and `history` share: finding NATS, reading the stream, and showing an event."""

from collections.abc import Callable
from datetime import datetime

from tokenherd.bus.audit_log.replay import Extent, replay, whole_since
from tokenherd.bus.connection import BusError, connect, without_credentials
from tokenherd.cli.output import Styled
from tokenherd.model.errors import TokenherdError
from tokenherd.model.events.reasons import REPAIRS
from tokenherd.model.events.types import Event
from tokenherd.sandbox import default_nats_url

_STYLES = {
    "issued": "green",
    "recovered": "green",
    "passed": "green",
    "invalidated": "red",
    "failed": "red",
    "revoked": "magenta",
    "replaced": "yellow",
    "expiring": "yellow",
}


def nats_url(given: str | None, installation: str) -> str:
    return given or default_nats_url(installation)


def context_namespace(kubeconfig: str | None, context: str | None) -> str:
    """Reading the past needs no cluster, so it needs no kubeconfig either."""
    from tokenherd.kube.auth.kubeconfig import load_config

    try:
        return load_config(kubeconfig, context).namespace
    except TokenherdError:
        if kubeconfig or context:
            raise
        return "default"


async def read_stream(
    url: str, subject: str, since: datetime | None, visit: Callable[[bytes], object]
) -> tuple[Extent, datetime]:
    """Also returns the time since which no event has been dropped."""
    try:
        async with connect(url, "tokenherd-cli") as bus:
            extent = await replay(bus, subject, since or 1, visit)
            return extent, await whole_since(bus, extent)
    except BusError as error:
        raise TokenherdError(f"cannot read from NATS at {without_credentials(url)}: {error}") from None


def what_and_why(event: Event) -> tuple[Styled, Styled]:
    reason = event.data.reason
    what = Styled(event.what, _STYLES.get(event.what.rpartition(".")[2], ""))
    return what, Styled(reason, "yellow" if reason in REPAIRS else "")
