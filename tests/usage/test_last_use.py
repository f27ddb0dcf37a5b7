"""The projection of each token's last use, and what is said of a token that is not in it."""

from datetime import timedelta

import pytest

from tests.support.audit_logs import START, event, parsed
from tokenherd.usage.findings import Replacement
from tokenherd.usage.stream.batch import batch_of
from tokenherd.usage.stream.last_use import Lifetime, last_use_of
from tokenherd.usage.stream.projection import Observed, Seen, advance, network_of, sums_by_key
from tokenherd.usage.uses import Credential


def hour(number):
    return START + timedelta(hours=number)


def notices(*batches, replaced=None):
    records, found = {}, []
    for events in batches:
        for key, sums in sums_by_key(batch_of(parsed(events))).items():
            records[key], new = advance(records.get(key), sums, replaced or {})
            found += [f"{each.reason} {each.use.credential.token_id} {each.network}".strip() for each in new]
    return found


def test_each_notice_comes_once_however_often_a_batch_does():
    batch = [event(0), event(1, ip="10.0.0.2"), event(2, ip="10.9.0.1"), event(7200), event(7300)]

    assert notices(batch, batch, replaced={"t1": Replacement("t2", hour(1), False)}) == [
        "FirstUse t1",
        "NewNetwork t1 10.9.0.0/24",
        "UsedAfterReplacement t1",
    ]


def test_a_pods_tokens_count_as_one_and_unnamed_tokens_as_none():
    log = [event(0, pod="p"), event(1, "t2", pod="p"), event(2, "t2", pod="p", ip="6.6.6.6"), event(3, None)]

    assert notices(log) == ["FirstUse t1", "NewNetwork t2 6.6.6.0/24"]


@pytest.mark.parametrize(
    ("address", "network"),
    [("2001:db8::1", "2001:db8::/64"), ("::ffff:10.1.2.3", "10.1.2.0/24"), ("private", ""), ("", "")],
)
def test_networks(address, network):
    assert network_of(address) == network


def test_a_silence_and_a_log_without_reads_are_not_observed():
    events = parsed([event(0), event(300), event(7200), event(1000, stageTimestamp="2026-03-01T02:01:00Z")])

    assert Observed().with_periods(batch_of(events).observed).periods == (
        (START, START + timedelta(minutes=5)),
        (hour(2), hour(2) + timedelta(minutes=1)),
    )
    assert batch_of(events, has_reads=False).observed == []


@pytest.mark.parametrize(
    ("seen", "unnamed", "observed", "words"),
    [
        (5, None, [], "last used at 2026-03-01T05:00:00Z from 10.0.0.1"),
        (None, None, [], "not observed"),
        (None, None, [(0, 1)], "not observed"),  # Before it was issued.
        (None, None, [(0, 10)], "not used"),
        (None, 1, [(0, 10)], "not used"),
        (None, 5, [(0, 10)], "not observed"),
        (None, None, [(0, 4)], "not used from 2026-03-01T02:00:00Z to 2026-03-01T04:00:00Z"),
        (None, None, [(0, 4), (8, 10)], "not used from 2026-03-01T08:00:00Z to 2026-03-01T10:00:00Z"),
    ],
)
def test_not_used_is_said_only_of_the_time_that_was_observed(seen, unnamed, observed, words):
    token = Lifetime("local", Credential("ci", "deployer", "t1"), start=hour(2))
    records = (each and Seen(last=hour(each), address="10.0.0.1") for each in (seen, unnamed))

    assert str(last_use_of(token, *records, [(hour(a), hour(b)) for a, b in observed], hour(10))) == words


@pytest.mark.parametrize(("used", "state"), [(0, "notUsed"), (2, "used"), (4, "notObserved")])
def test_a_use_of_a_secrets_earlier_or_later_token_is_not_this_ones(used, state):
    token = Lifetime("local", Credential("ci", "app", secret="old"), hour(1), hour(3))

    assert (
        last_use_of(token, Seen(last=hour(used), address=""), None, [(hour(0), hour(5))], hour(5)).state
        == state
    )
