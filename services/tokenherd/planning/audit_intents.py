"""Audit events are written down first, and told once their write is known to be made."""

import re
from collections.abc import Iterable
from typing import Literal

import msgspec
from msgspec.structs import replace

from tokenherd.model.events.types import EVENT_TYPES, Event, EventData, event_type
from tokenherd.model.journal import Intent, Memory
from tokenherd.model.kinds import can_exist
from tokenherd.model.marks import PLAN
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.text.names import MAX_NAME, uuid_of
from tokenherd.model.text.times import rfc3339
from tokenherd.model.tokens import delivery_in
from tokenherd.planning.context import Inputs
from tokenherd.planning.steps import Delete, Issue, Notice, Step

LATEST_LANDING = 90  # The API server gives up on a request after a minute.
_MAX_DETAIL_BYTES = 256 * 1024
_EVENT_ID = re.compile(r"[-0-9a-f]{36}")


def event_for(notice: Notice, inputs: Inputs, traceparent: str) -> Event:
    data, source = notice.data, f"/tokenherd/{inputs.world.installation.name}"
    identity = notice.identity or f"{inputs.plan_id} {data.object.ref.key} {data.reason} {data.message}"
    return Event(
        id=uuid_of(f"{source} {inputs.owner.key} {notice.what} {identity}"),
        source=source,
        type=event_type(notice.what),
        time=rfc3339(inputs.now, "milliseconds"),
        traceparent=traceparent,
        data=_clipped(data),
    )


def intent_for(step: Step, inputs: Inputs, traceparent: str) -> Intent:
    events = tuple(event_for(notice, inputs, traceparent) for notice in step.notices)
    until = inputs.now + LATEST_LANDING
    also = (step.anchor,) if isinstance(step, Issue) else ()
    if step.seen is None:
        return Intent(inputs.plan_id, "create", step.ref, events, also=also, until=until)
    verb: Literal["update", "delete"] = "delete" if isinstance(step, Delete) else "update"
    stamp = step.seen.annotations.get(PLAN, "")
    return Intent(inputs.plan_id, verb, step.ref, events, step.seen.uid, stamp, also, until)


def as_many_as_fit(intents: Iterable[Intent]) -> list[Intent]:
    """For one journal entry. The rest are planned again in the next round."""
    taken: list[Intent] = []
    size = 0
    for intent in intents:
        size += len(msgspec.json.encode(intent))
        if taken and size > _MAX_DETAIL_BYTES:
            break
        taken.append(intent)
    return taken


def is_well_formed(event: Event) -> bool:
    """One from the journal may be forged, and its id and type go into a header, a subject and a metric."""
    owner = event.data.owner
    return (
        _EVENT_ID.fullmatch(event.id) is not None
        and event.what in EVENT_TYPES
        and can_exist(Ref(LOCAL, owner.kind, owner.namespace, owner.name))
        and len(owner.name) <= MAX_NAME
    )


def events_of_write(intent: Intent, result: Snapshot | None) -> list[Event]:
    """The intent's events, with what only the written object can tell."""
    return [replace(event, data=_completed(event, result)) for event in intent.events]


def settle(intent: Intent, live: Snapshot | None) -> list[Event] | None:
    """The events that a write of unknown outcome owes, going by the object. None if it was not made."""
    same_object = live is not None and live.uid == intent.uid
    stamp = live.annotations.get(PLAN, "") if live else ""
    if intent.verb == "delete":
        # A deletion leaves no stamp, so it may have been someone else's.
        return None if same_object and live and not live.terminating else _unconfirmed(intent)
    if stamp == intent.plan:
        return events_of_write(intent, live)
    if intent.verb == "create":
        # Another owner of a shared account may have stamped over ours.
        return _unconfirmed(intent) if stamp and intent.ref.kind == "ServiceAccount" else None
    return None if same_object and stamp == intent.stamp else _unconfirmed(intent)


def remember(memory: Memory, told: Event) -> None:
    """So that a token that we revoked is not then reported as killed by someone else."""
    if told.what == "token.revoked" and told.data.token_id:
        memory.ended |= {told.data.token_id}


def _unconfirmed(intent: Intent) -> list[Event]:
    # Without the Secret that it went into, a token has no id to tell.
    told = (event for event in intent.events if event.what != "token.issued")
    return [replace(event, data=replace(event.data, confirmed=False)) for event in told]


def _completed(event: Event, result: Snapshot | None) -> EventData:
    data = event.data
    if result and data.object.ref == result.ref:
        return replace(data, object=replace(data.object, uid=result.uid))
    if result and event.what == "token.issued" and (delivery := delivery_in(result)):
        token = delivery.token
        return replace(
            data, token_id=token.id, expires_at=token.expires_at or None, audiences=delivery.audiences
        )
    return data


def _clipped(data: EventData) -> EventData:
    if len(msgspec.json.encode(data)) <= _MAX_DETAIL_BYTES:
        return data
    return replace(data, rules=None, subjects=None, grants=None, missing=None, truncated=True)
