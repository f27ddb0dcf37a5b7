"""Folding events, choosing them, and reading times and sizes."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.consumers.events import made_up, subject_of, typed
from tokenherd.cli.services import parse_max_size, parse_retention
from tokenherd.history.fold import StreamInfo, fold
from tokenherd.model.errors import TokenherdError
from tokenherd.model.events.filter import EventFilter
from tokenherd.model.events.types import EVENT_TYPES, Cause
from tokenherd.model.text.times import parse_instant

NOON = datetime(2027, 1, 1, 12, tzinfo=UTC)
WHOLE = StreamInfo(NOON)


def minute(number):
    return NOON + timedelta(minutes=number)


def event(at, what, **data):
    return typed(made_up(what, minute(at).isoformat(), **data))


BORN = [
    event(0, "serviceaccount.created"),
    event(0, "token.issued", tokenID="t1", expiresAt=minute(10).isoformat()),
]
SECOND = event(5, "token.issued", tokenID="t2", previousTokenID="t1", expiresAt=minute(20).isoformat())


@pytest.mark.parametrize(
    ("later", "at", "states"),
    [
        ([], 9, ["alive"]),
        ([], 10, ["expired"]),
        ([SECOND], 4, ["alive"]),
        ([SECOND], 6, ["alive", "alive"]),
        ([SECOND, event(6, "token.revoked", tokenID="t1")], 30, ["revoked", "expired"]),
        ([SECOND, event(6, "token.invalidated")], 7, ["invalidated", "invalidated"]),
        ([SECOND, event(15, "token.invalidated")], 16, ["expired", "invalidated"]),
        ([event(6, "token.invalidated", object={"uid": "another"})], 7, ["alive"]),
        ([event(6, "token.invalidated", object={"cluster": "edge"})], 7, ["alive"]),
        ([event(6, "serviceaccount.replaced", previousUID="a1", object={"uid": "a2"})], 7, ["invalidated"]),
        (
            [event(6, "token.expiring", tokenID="t1"), event(6, "workload.restarted", tokenID="t1")],
            7,
            ["alive"],
        ),
        ([event(1, "token.issued")], 10**6, ["expired", "alive"]),  # A legacy token.
        ([event(1, "token.issued"), event(2, "token.invalidated")], 3, ["invalidated", "invalidated"]),
    ],
)
def test_which_tokens_were_alive(later, at, states):
    history = fold([*BORN, *later], minute(at), WHOLE)

    assert [token.state for token in history.tokens] == states and history.complete


@pytest.mark.parametrize(
    ("events", "record", "caveat"),
    [
        (BORN, StreamInfo(NOON, has_dropped=True), None),
        (BORN[1:], WHOLE, None),
        ([event(0, "role.updated", reason="Adopted", object={"kind": "Role"})], WHOLE, None),
        ([event(0, "reconcile.failed", reason="Conflict")], WHOLE, None),
        (BORN[1:], StreamInfo(NOON, has_dropped=True), "Retention"),
        ([SECOND], WHOLE, "never saw made"),
        ([event(0, "token.invalidated", reason="ServiceAccountDeleted")], WHOLE, "never saw made"),
        ([*BORN, event(1, "role.updated", object={"kind": "Role"})], WHOLE, "never saw made"),
        ([*BORN, event(1, "serviceaccount.deleted", confirmed=False)], WHOLE, "could not be confirmed"),
        ([*BORN, event(1, "role.created", truncated=True)], WHOLE, "too large"),
        (BORN, StreamInfo(NOON, unreadable=1), "could not be read"),
    ],
)
def test_when_the_history_is_incomplete(events, record, caveat):
    history = fold(events, minute(9), record)

    assert [caveat in each for each in history.caveats] == ([True] if caveat else [])


def test_token_issued_supplies_the_grants_whose_own_events_are_gone():
    view = {"kind": "ClusterRole", "name": "view"}
    binding = {"kind": "ClusterRoleBinding", "namespace": ""}
    events = [
        event(0, "token.issued", grants=[view]),
        event(2, "clusterrolebinding.deleted", roleRef=view, object=binding),
    ]

    assert [[g.name for g in fold(events, minute(at), WHOLE).grants] for at in (1, 2)] == [["view"], []]


@given(
    st.lists(st.tuples(st.sampled_from(list(EVENT_TYPES)), st.sampled_from(["t1", "t2", None]))), st.data()
)
def test_repeats_and_later_events_change_nothing(drawn, data):
    events = [event(at, what, tokenID=token_id) for at, (what, token_id) in enumerate(drawn)]
    at = data.draw(st.integers(0, len(events)))
    repeats = data.draw(st.permutations(events))

    assert fold(events + repeats, minute(at), WHOLE) == fold(events[: at + 1], minute(at), WHOLE)


@given(
    st.sampled_from(list(EVENT_TYPES)),
    st.lists(
        st.sampled_from(["token", "*.deleted", "role*", "Token.Issued", "io.tokenherd.role.created.v1"])
    ),
    st.sampled_from(["", "ci"]),
    st.text(".-a", max_size=9).map("a{}".format),
)
def test_the_subject_covers_every_event_that_is_selected(what, types, namespace, name):
    drawn = made_up(what, namespace=namespace, name=name)
    selection = EventFilter(types=tuple(types), namespace=namespace, kind="managedTOKEN", name=name)
    pairs = list(zip(selection.subject.split("."), subject_of(drawn).split("."), strict=True))

    assert pairs[-1][0] == pairs[-1][1]
    assert not selection.matches(typed(drawn)) or all(wanted in ("*", part) for wanted, part in pairs)


@pytest.mark.parametrize(
    ("text", "minutes"),
    [
        ("10m", -10),
        ("1d12h", -2160),
        ("2027-01-01", -720),
        ("2027-01-01 13:05+01:00", 5),
        ("2027-01-01t12:00z", 0),
    ],
)
def test_instants(text, minutes):
    assert parse_instant(text, NOON) == minute(minutes)


@pytest.mark.parametrize(
    "text", ["", "10", "d", "01/02/2027", "2027-13-01", "2027-01-01T12:00", "9" * 20 + "d"]
)
def test_what_is_no_instant_or_is_ambiguous(text):
    with pytest.raises(ValueError, match=r"such as"):
        parse_instant(text, NOON)


@pytest.mark.parametrize(
    ("cause", "text"),
    [
        (Cause("timer"), "a timer"),
        (Cause("deleted", "local", "ServiceAccount", "ci", "app"), "ServiceAccount ci/app was deleted"),
        (Cause("updated", "edge", "Namespace", "", "ci"), "Namespace ci on the cluster edge was updated"),
    ],
)
def test_a_cause_in_words(cause, text):
    assert str(cause) == text


def test_retention_limits():
    assert [parse_retention(text) for text in (None, "0", "90d")] == [None, 0, 90 * 86400]
    assert [parse_max_size(text) for text in ("", "0", "1.5Gi", "2 GB")] == [None, 0, 3 * 2**29, 2 * 10**9]
    for read, text in [
        (parse_retention, "90"),
        (parse_retention, "1ms"),
        (parse_max_size, "500"),
        (parse_max_size, "-1"),
    ]:
        with pytest.raises(TokenherdError, match="--audit-"):
            read(text)
