"""Publishes an event to TOKENHERD_AUDIT."""

import msgspec

from tokenherd.bus.connection import Bus, Sent
from tokenherd.model.events import subjects
from tokenherd.model.events.types import Event


async def send_event(bus: Bus, event: Event, cluster: str) -> Sent:
    headers = {
        "Nats-Msg-Id": event.id,
        "Content-Type": "application/cloudevents+json",
        "traceparent": event.traceparent,
    }
    return await bus.send(subjects.of_event(event, cluster), msgspec.json.encode(event), headers)
