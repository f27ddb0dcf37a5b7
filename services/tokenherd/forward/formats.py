"""An audit event as the body of a message. Whatever a tenant wrote in it stays text."""

import html
import json

import msgspec
from msgspec import Struct

from tokenherd.model.events.text import narrate
from tokenherd.model.events.types import Event
from tokenherd.model.text.phrases import printable

LONGEST_LINE = 3000  # Slack splits a message at 4,000 characters.
_DETAILS = ("rules", "subjects", "grants", "missing")


class Message(Struct, frozen=True):
    content_type: str
    body: bytes  # One line.
    shorter: bytes | None = None  # For an endpoint that finds the body too large.


def as_cloudevent(_: Event, published: bytes) -> Message:
    """As it was published, with any field that this release does not know."""
    whole = msgspec.json.decode(published)
    kept = {key: value for key, value in whole["data"].items() if key not in _DETAILS}
    shorter = _json(whole | {"data": kept | {"truncated": True}}) if kept != whole["data"] else None
    return Message("application/cloudevents+json; charset=utf-8", _json(whole), shorter)


def as_text(event: Event, _: bytes) -> Message:
    return Message("text/plain; charset=utf-8", _line(event).encode())


def as_slack(event: Event, _: bytes) -> Message:
    """In a block of code, neither Slack nor its imitators read formatting or an @name."""
    line = html.escape(_line(event).replace("`", "'"), quote=False)
    message = {"text": f"```\n{line}\n```", "unfurl_links": False, "unfurl_media": False}
    return Message("application/json", _json(message))


FORMATS = {"cloudevents": as_cloudevent, "slack": as_slack, "text": as_text}


def _line(event: Event) -> str:
    data = event.data
    labels = ",".join(f"{key}={value}" for key, value in (data.owner_labels or {}).items())
    parts = (
        f"{event.time} {event.source} {event.what} ({data.reason}) {data.owner.kind} {data.owner.short}"
        + (f" [{labels}]:" if labels else ":"),
        narrate(event),
        not data.confirmed and "This is unconfirmed.",
        data.author and f"Author: {data.author.username}.",
        data.request_reason and f"Reason given: {data.request_reason}",
    )
    line = printable(" ".join(part for part in parts if isinstance(part, str) and part))
    return line if len(line) <= LONGEST_LINE else line[: LONGEST_LINE - 3] + "..."


def _json(value: object) -> bytes:
    """In ASCII, so that no terminal or log reader takes any of it for an escape or a new line."""
    return json.dumps(value, separators=(",", ":")).encode()
