"""Spreading clusters over watchers."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from tokenherd.model.bus.leases import MOVES_AT_ONCE, Leases, spread

WATCHERS = st.sets(st.sampled_from("abcdef"), min_size=1)
CLUSTERS = st.frozensets(st.sampled_from(["local", *map(str, range(12))]))


def knowing(watchers, count):
    return dict.fromkeys(watchers, frozenset({"local", *map(str, range(count))}))


@given(st.lists(st.tuples(WATCHERS, st.integers(0, 40)), min_size=1, max_size=6))
def test_whoever_comes_and_goes_the_spread_is_even_and_the_local_cluster_stays(steps):
    before = {}
    for watchers, count in steps:
        after = spread(knowing(watchers, count), before, hurry=False, moves=count)

        loads = [list(after.values()).count(watcher) for watcher in watchers]
        assert sum(loads) == count + 1 and max(loads) - min(loads) <= 1
        assert before.get("local") not in watchers or after["local"] == before["local"]
        assert spread(knowing(watchers, count), after, hurry=True) == after
        before = after


@given(WATCHERS, st.integers(0, 200))
def test_only_the_clusters_of_a_watcher_that_comes_or_goes_move(watchers, count):
    before = spread(knowing(watchers, count), {}, hurry=False)

    joined = spread(knowing({*watchers, "new"}, count), before, hurry=False)
    left = spread(knowing(watchers, count), joined, hurry=False)

    assert {joined[cluster] for cluster in before if joined[cluster] != before[cluster]} <= {"new"}
    assert {joined[cluster] for cluster in left if left[cluster] != joined[cluster]} <= {"new"}


@given(
    st.dictionaries(st.sampled_from("abc"), CLUSTERS), st.dictionaries(st.just("1"), st.sampled_from("az"))
)
def test_each_cluster_gets_a_watcher_that_knows_it(watchers, before):
    after = spread(watchers, before, hurry=True)

    assert after.keys() == set().union(*watchers.values())
    assert all(cluster in watchers[holder] for cluster, holder in after.items())


def test_a_new_cluster_waits_for_all_to_know_it_but_not_for_ever():
    watchers = {"a": frozenset({"local", "edge"}), "b": frozenset({"local"})}

    assert spread(watchers, {"local": "a"}, hurry=False) == {"local": "a"}
    assert Counter(spread(watchers, {"local": "a"}, hurry=True).values()) == {"a": 2}


@given(WATCHERS, st.integers(0, 60))
def test_a_watcher_that_is_leaving_gives_its_clusters_away_a_few_at_a_time(staying, count):
    watchers, leaving = knowing({*staying, "old"}, count), frozenset({"old"})
    holders = dict.fromkeys(watchers["old"], "old")

    for left in range(count, 0, -MOVES_AT_ONCE):
        assert Leases(1, watchers, holders, leaving).left_to_move("old") == left
        holders = spread(watchers, holders, hurry=True, leaving=leaving)

    assert [cluster for cluster, holder in holders.items() if holder == "old"] == ["local"]


def test_watchers_that_all_leave_do_not_wait_for_each_other():
    watchers = knowing("ab", 20)
    holders = spread(watchers, {}, hurry=True)

    assert spread(watchers, holders, hurry=True, leaving=frozenset("ab")) == holders
    assert Leases(1, watchers, holders, frozenset("ab")).left_to_move("a") == 0
