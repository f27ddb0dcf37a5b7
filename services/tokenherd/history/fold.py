"""Folds one owner's events into its state at a given time."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from tokenherd.history.token_status import TokenStatus, TokenStatuses
from tokenherd.model.events.reasons import Reason
from tokenherd.model.events.types import USE_TYPES, Event, Grant, Object, Owner
from tokenherd.model.objects import Json
from tokenherd.model.refs import Ref
from tokenherd.model.text.times import rfc3339

_FIRST_REASONS = (Reason.REQUESTED, Reason.ADOPTED)


class StreamInfo(Struct, frozen=True):
    """What is known of the stream that the events came from."""

    whole_since: datetime
    has_dropped: bool = False
    unreadable: int = 0


class BoundRole(Grant, frozen=True, omit_defaults=True):
    subjects: list[Json] | None = None


class History(Struct, frozen=True, rename="camel"):
    at: datetime
    owner: Owner
    deleted: bool
    accounts: tuple[Object, ...]
    grants: tuple[BoundRole, ...]
    tokens: tuple[TokenStatus, ...]
    problems: tuple[str, ...]
    complete: bool
    caveats: tuple[str, ...]  # Why it is not complete.
    events: tuple[Event, ...]
    checked_against: str = ""  # The API server's URL, if one answered.
    unchecked: tuple[str, ...] = ()


def fold(events: Iterable[Event], at: datetime, stream: StreamInfo) -> History | None:
    """None if nothing had happened by then."""
    by_id: dict[str, Event] = {}
    for event in events:
        by_id.setdefault(event.id, event)
    so_far = tuple(event for event in by_id.values() if event.at <= at)
    if not so_far:
        return None
    state, changes = _State(), [event for event in so_far if event.what not in USE_TYPES]
    for event in changes:
        state.add(event)
    caveats = tuple(_caveats(changes, stream)) if changes else ()
    last = (changes or so_far)[-1].data
    return History(
        at=at,
        owner=last.owner,
        deleted=last.reason in (Reason.OWNER_DELETED, Reason.ORPHANED),
        accounts=tuple(state.accounts.values()),
        grants=state.grants(),
        tokens=state.tokens.as_of(at),
        problems=tuple(state.problems.values()),
        complete=not caveats,
        caveats=caveats,
        events=so_far,
    )


class _State:
    def __init__(self) -> None:
        self.accounts: dict[Ref, Object] = {}
        self.tokens = TokenStatuses()
        self.problems: dict[str, str] = {}
        self._bindings: dict[Ref, BoundRole] = {}
        self._listed: list[Grant] = []  # From token.issued, for bindings whose own events are missing.
        self._rules: dict[tuple[str | None, str], list[Json] | None] = {}

    def add(self, event: Event) -> None:
        data, (noun, _, verb) = event.data, event.what.partition(".")
        self.tokens.add(event)
        if noun == "serviceaccount" and verb in ("created", "updated", "replaced"):
            self.accounts[data.object.ref] = data.object
        elif event.what == "token.issued":
            self.accounts, self._listed = {data.object.ref: data.object}, list(data.grants or ())
            self._rules |= {(each.namespace, each.name): each.rules for each in self._listed if each.rules}
        elif event.what == "serviceaccount.deleted" or (
            event.what == "token.invalidated" and data.reason == Reason.ACCOUNT_DELETED
        ):
            self.accounts = {ref: each for ref, each in self.accounts.items() if each != data.object}
        elif noun in ("role", "clusterrole"):
            self._rules[data.object.namespace or None, data.object.name] = (
                [] if verb == "deleted" else data.rules
            )
        elif noun in ("rolebinding", "clusterrolebinding") and data.role_ref:
            self._bind(data.object, data.role_ref, data.subjects, deleted=verb == "deleted")
        elif event.what == "reconcile.failed":
            self.problems[event.id] = f"{data.reason}: {data.message}"
        if event.what == "reconcile.recovered" or data.reason == Reason.OWNER_DELETED:
            self.problems.clear()

    def _bind(self, binding: Object, role: Json, subjects: list[Json] | None, *, deleted: bool) -> None:
        bound = BoundRole(
            str(role.get("kind")), str(role.get("name")), binding.namespace or None, None, subjects
        )
        self._listed = [grant for grant in self._listed if _role(grant) != _role(bound)]
        if deleted:
            self._bindings.pop(binding.ref, None)
        else:
            self._bindings[binding.ref] = bound

    def grants(self) -> tuple[BoundRole, ...]:
        with_events = {_role(bound) for bound in self._bindings.values()}
        listed = (BoundRole(*_role(grant)) for grant in self._listed if _role(grant) not in with_events)
        return tuple(
            replace(bound, rules=self._rules.get((bound.namespace, bound.name)))
            if bound.kind == "Role" or not bound.namespace
            else bound
            for bound in (*self._bindings.values(), *listed)
        )


def _role(grant: Grant) -> tuple[str, str, str | None]:
    return grant.kind, grant.name, grant.namespace


def _caveats(events: Sequence[Event], stream: StreamInfo) -> Iterator[str]:
    since, first = rfc3339(stream.whole_since), events[0]
    from_creation = (first.what, first.data.reason) == ("serviceaccount.created", Reason.REQUESTED)
    lacks_earlier = _lacks_earlier_events(events)
    if stream.has_dropped and (lacks_earlier or not from_creation):
        yield f"Retention has dropped the events from before {since}."
    elif lacks_earlier:
        yield f"It refers to things that it never saw made. The audit stream began at {since}."
    if unconfirmed := sum(not event.data.confirmed for event in events):
        yield f"{unconfirmed} of its events could not be confirmed after a crash."
    if truncated := sum(event.data.truncated for event in events):
        yield f"{truncated} of its events had rules or subjects left out, as too large."
    if stream.unreadable:
        yield f"{stream.unreadable} of the messages under its name could not be read."


def _lacks_earlier_events(events: Sequence[Event]) -> bool:
    """Whether an event is about a token or an object whose creation is in no event."""
    if events[0].data.reason not in _FIRST_REASONS and not events[0].what.endswith((".failed", ".passed")):
        return True
    made = {
        event.data.object.ref
        for event in events
        if event.what.endswith(".created") or event.data.reason == Reason.ADOPTED
    }
    changed = {event.data.object.ref for event in events if event.what.endswith((".updated", ".deleted"))}
    issued = {event.data.token_id for event in events if event.what == "token.issued"}
    named = {each for event in events for each in (event.data.token_id, event.data.previous_token_id) if each}
    # Another owner may have created the ServiceAccount.
    return bool(named - issued) or any(ref.kind != "ServiceAccount" for ref in changed - made)
