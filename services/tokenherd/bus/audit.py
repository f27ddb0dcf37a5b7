"""TOKENHERD_AUDIT: the public events."""

import msgspec

from tokenherd.bus.connection import Bus
from tokenherd.model import subjects
from tokenherd.model.events import Event


async def publish_event(bus: Bus, event: Event, cluster: str) -> None:
    headers = {
        "Nats-Msg-Id": event.id,
        "Content-Type": "application/cloudevents+json",
        "traceparent": event.traceparent,
    }
    await bus.publish(subjects.of_event(event, cluster), msgspec.json.encode(event), headers)
