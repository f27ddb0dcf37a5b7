"""The pure half of the outbox for audit events.

Each event is stored in the journal before its write, and is published after the write succeeds. After a
crash, the plan-id annotation on the object shows whether the write was made.
"""

import re
from collections.abc import Iterable
from typing import Literal

import msgspec
from msgspec.structs import replace

from tokenherd.model.bus.journal import JournalState, PendingWrite
from tokenherd.model.events.types import EVENT_TYPES, Event, EventData, event_type
from tokenherd.model.kinds import can_exist
from tokenherd.model.marks import PLAN
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.text.names import MAX_NAME, uuid_of
from tokenherd.model.text.phrases import shortened
from tokenherd.model.text.times import rfc3339
from tokenherd.model.tokens import delivery_in
from tokenherd.planning.context import Inputs
from tokenherd.planning.steps import Delete, Issue, PendingEvent, Step

LONGEST_WRITE_SECONDS = 90  # The API server gives up on a request after a minute.
_MAX_DETAIL_BYTES = 256 * 1024
_LONGEST_PLAN_ID = 64  # Anyone who may edit an object can replace its annotation.
_EVENT_ID = re.compile(r"[-0-9a-f]{36}")


def event_for(event: PendingEvent, inputs: Inputs, traceparent: str) -> Event:
    data, source = event.data, f"/tokenherd/{inputs.observed.installation.name}"
    identity = event.identity or f"{inputs.plan_id} {data.object.ref.key} {data.reason} {data.message}"
    return Event(
        id=uuid_of(f"{source} {inputs.owner.key} {event.what} {identity}"),
        source=source,
        type=event_type(event.what),
        time=rfc3339(inputs.now, "milliseconds"),
        traceparent=traceparent,
        data=_clipped(data),
    )


def pending_write_for(step: Step, inputs: Inputs, traceparent: str) -> PendingWrite:
    events = tuple(event_for(event, inputs, traceparent) for event in step.events)
    until = inputs.now + LONGEST_WRITE_SECONDS
    also = (step.anchor,) if isinstance(step, Issue) else ()
    if step.seen is None:
        return PendingWrite(inputs.plan_id, "create", step.ref, events, also=also, until=until)
    verb: Literal["update", "delete"] = "delete" if isinstance(step, Delete) else "update"
    stamp = _plan_id_on(step.seen)
    return PendingWrite(inputs.plan_id, verb, step.ref, events, step.seen.uid, stamp, also, until)


def as_many_as_fit(pending_writes: Iterable[PendingWrite]) -> list[PendingWrite]:
    """For one journal entry. The rest are planned again in the next batch."""
    taken: list[PendingWrite] = []
    size = 0
    for write in pending_writes:
        size += len(msgspec.json.encode(write))
        if taken and size > _MAX_DETAIL_BYTES:
            break
        taken.append(write)
    return taken


def is_well_formed(event: Event) -> bool:
    """One from the journal may be forged, and its id and type go into a header, a subject and a metric."""
    owner = event.data.owner
    return (
        _EVENT_ID.fullmatch(event.id) is not None
        and event.what in EVENT_TYPES
        and can_exist(Ref(LOCAL, owner.kind, owner.namespace, owner.name))
        and len(owner.name) <= MAX_NAME
        and len(msgspec.json.encode(event)) <= 2 * _MAX_DETAIL_BYTES  # Or it would stop each reconcile.
    )


def events_of_write(write: PendingWrite, result: Snapshot | None) -> list[Event]:
    """The write's events, completed from the written object."""
    return [replace(event, data=_completed(event, result)) for event in write.events]


def recovered_events(write: PendingWrite, live: Snapshot | None) -> list[Event] | None:
    """The events of a write of unknown outcome, judged by the live object. None if it was not made."""
    same_object = live is not None and live.uid == write.uid
    stamp = _plan_id_on(live) if live else ""
    if write.verb == "delete":
        # A deletion leaves no plan id, so it may have been someone else's.
        return None if same_object and live and not live.terminating else _unconfirmed(write)
    if stamp == write.plan:
        return events_of_write(write, live)
    if write.verb == "create":
        # Another owner of a shared account may have replaced our plan id.
        return _unconfirmed(write) if stamp and write.ref.kind == "ServiceAccount" else None
    return None if same_object and stamp == write.stamp else _unconfirmed(write)


def remember(state: JournalState, event: Event) -> None:
    """So that a token that we revoked is not then reported as killed by someone else."""
    if event.what == "token.revoked" and event.data.token_id:
        state.ended |= {event.data.token_id}


def _unconfirmed(write: PendingWrite) -> list[Event]:
    # Without the Secret that it went into, a token has no known id.
    events = (event for event in write.events if event.what != "token.issued")
    return [replace(event, data=replace(event.data, confirmed=False)) for event in events]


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
    data = replace(data, message=data.message and shortened(data.message))
    if len(msgspec.json.encode(data)) <= _MAX_DETAIL_BYTES:
        return data
    # The API server puts no limit on the name in a roleRef.
    role = data.role_ref and {key: shortened(str(value)) for key, value in data.role_ref.items()}
    return replace(data, rules=None, subjects=None, grants=None, missing=None, role_ref=role, truncated=True)


def _plan_id_on(seen: Snapshot) -> str:
    return seen.annotations.get(PLAN, "")[:_LONGEST_PLAN_ID]
