"""Subscribe to tokenherd's audit events. This is the package's only public module.

async def on_event(event: audit.Event) -> None:
    print(event.what, event.data.owner.name, event.data.token_id)

asyncio.run(audit.subscribe(on_event, types=["token.invalidated"], durable="pager"))
"""

import inspect
import logging
import os
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Literal, NoReturn, TypeVar

import anyio.to_thread
from anyio.abc import TaskStatus
from opentelemetry import context, trace

from tokenherd.bus.audit_log.replay import Start
from tokenherd.bus.audit_log.subscribe import Gap, Subscriber, check_durable
from tokenherd.bus.connection import without_credentials
from tokenherd.embedded_nats.private import default_nats_url
from tokenherd.model.errors import TokenherdError
from tokenherd.model.events.filter import EventFilter
from tokenherd.model.events.text import narrate
from tokenherd.model.events.types import (
    Cause,
    Event,
    EventData,
    Grant,
    Object,
    Owner,
    SecretName,
    parse_event,
)
from tokenherd.model.permissions import Missing
from tokenherd.telemetry.traces import context_of

__all__ = [
    "Cause",
    "Event",
    "EventData",
    "Gap",
    "Grant",
    "Missing",
    "Object",
    "Owner",
    "SecretName",
    "TokenherdError",
    "narrate",
    "subscribe",
]

_T = TypeVar("_T")

_log = logging.getLogger(__name__)
_tracer = trace.get_tracer(__name__)


def _log_gap(gap: Gap) -> None:
    _log.warning("%s", gap)


async def subscribe(
    handler: Callable[[Event], object],
    *,
    types: str | Iterable[str] = (),
    namespace: str | None = None,
    kind: str | None = None,
    name: str | None = None,
    labels: Mapping[str, str] | None = None,
    since: Literal["now", "start"] | datetime = "now",
    durable: str | None = None,
    on_gap: Callable[[Gap], object] = _log_gap,
    nats_url: str | None = None,
    task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED,
) -> NoReturn:
    """Calls `handler` with each event, one at a time, until cancelled. It waits for a NATS that is down.

    Args:
        handler: Async, or plain and then run in a thread. The event is acknowledged when it returns. If it
            raises, that is logged, and the event comes again after 1 s, doubling up to a minute.
        types: Such as "token.invalidated", "token.*" or "*.deleted". Default: all, unknown ones too.
            A type of a later release is given whole, as "io.tokenherd.NOUN.VERB.v1".
        namespace: The owner's, as are `kind` and `name`.
        labels: The owner must have all of them. Events carry only those in TOKENHERD_OWNER_LABELS.
        since: Where to begin. A durable name that NATS knows goes on where it stopped instead.
        durable: Replicas with one name share the events, so give them the same filters.
        on_gap: Called when events were dropped unseen. What it raises ends the subscription.
        nats_url: Default: NATS_URL, then that of a running `tokenherd run`, then nats://127.0.0.1:4222.
        task_status: With anyio's `TaskGroup.start`, which returns once no later event can be missed.

    Raises:
        TokenherdError: An argument cannot be used, such as a filter that no event can fit.
    """
    if durable is not None:
        check_durable("durable", durable)
    start, patterns = _start(since), (types,) if isinstance(types, str) else tuple(types)
    selection = EventFilter(
        types=patterns, namespace=namespace, kind=kind, name=name, labels=dict(labels or {})
    )
    installation = os.environ.get("TOKENHERD_NAME") or "default"
    url = nats_url or os.environ.get("NATS_URL") or default_nats_url(installation)
    public_url, starting = without_credentials(url), True

    async def handle(body: bytes) -> bool:
        event = parse_event(body)
        if event is None:
            _log.warning("skipped a message in the audit stream that is no audit event")
        return not (event and selection.matches(event)) or await _handled(handler, event)

    def on_connection(error: str | None) -> None:
        nonlocal starting
        if error:
            _log.warning("waiting for NATS at %s: %s", public_url, error)
            return
        _log.info("subscribed at %s", public_url)
        if starting:
            starting = False
            task_status.started()

    await Subscriber(start, durable, handle, lambda gap: _call(on_gap, gap), on_connection).run(url)


def _start(since: object) -> Start:
    if isinstance(since, datetime) and since.tzinfo:
        return since
    if since not in ("now", "start"):
        raise TokenherdError(f"since must be 'now', 'start' or a datetime with a time zone, not {since!r}")
    return 1 if since == "start" else None


async def _handled(handler: Callable[[Event], object], event: Event) -> bool:
    attributes = {"cloudevents.event_id": event.id, "cloudevents.event_type": event.type}
    outside = context.attach(context_of(event.traceparent))
    try:
        with _tracer.start_as_current_span(
            f"process {event.what}", kind=trace.SpanKind.CONSUMER, attributes=attributes
        ):
            await _call(handler, event)
    except Exception:
        _log.exception("the handler failed on %r, id %r, which will come again", event.what, event.id)
        return False
    finally:
        context.detach(outside)
    return True


async def _call(function: Callable[[_T], object], argument: _T) -> None:
    # In a thread, so that a blocking call does not stop the ack deadline from being extended.
    is_async = inspect.iscoroutinefunction(function)
    result = function(argument) if is_async else await anyio.to_thread.run_sync(function, argument)
    if inspect.isawaitable(result):
        await result
