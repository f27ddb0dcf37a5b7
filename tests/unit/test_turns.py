"""Serving owners in waves and runs, without letting some hold up the rest."""

from itertools import groupby

from hypothesis import given
from hypothesis import strategies as st

from tokenherd.model.refs import Ref
from tokenherd.watcher.router import LONGEST_RUN, in_runs


@given(st.lists(st.integers(0, 3 * LONGEST_RUN), max_size=6), st.randoms())
def test_every_namespace_has_a_run_before_any_has_its_second(sizes, chance):
    owners = [Ref("local", "Kind", str(ns), str(n)) for ns, size in enumerate(sizes) for n in range(size)]
    chance.shuffle(owners)

    order = list(in_runs(owners))

    assert sorted(order) == sorted(owners)
    first = {str(ns): min(size, LONGEST_RUN) for ns, size in enumerate(sizes) if size}
    runs = groupby(order[: sum(first.values())], lambda owner: owner.namespace)
    assert sorted((ns, len(list(run))) for ns, run in runs) == sorted(first.items())
