"""The watcher's pure parts: what it makes of hostile objects, its digests, and its daily turn."""

import json
import random
import zlib
from unittest.mock import Mock

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.planner import Simulation
from tokenherd.bus import cache, journal
from tokenherd.kube import decoding
from tokenherd.model.api import selectors
from tokenherd.model.api.selectors import Selector
from tokenherd.model.bus import digest
from tokenherd.model.events.reasons import Problem, Reason
from tokenherd.model.events.types import Cause
from tokenherd.model.kinds import KINDS, KUBESPHERE_ROLE, MANAGED, MANAGED_PULL_SECRETS, REVOKE
from tokenherd.model.marks import MANAGED_BY, MARKS, PLAN, SEAL
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import Ref
from tokenherd.model.settings import Settings
from tokenherd.model.tokens import DELIVERY, TOKEN
from tokenherd.runtime import Runtime
from tokenherd.sources import MAX_INDEXED_OWNERS, SOURCES
from tokenherd.watcher.cache_writer import CacheWriter
from tokenherd.watcher.changes import ChangeHandler
from tokenherd.watcher.enqueue import PRIORITY_QUOTA, Enqueuer, in_turns
from tokenherd.watcher.index import Index, Indexed
from tokenherd.watcher.resync import DAY, has_its_turn

WATCHED = sorted(
    {"Namespace", "ClusterRole", *(kind.name for kind in MANAGED), *(s.kind.name for s in SOURCES.values())}
)
TEXT = st.text(max_size=20) | st.sampled_from(
    ["x" * 200_000, "[" * 5000, "a.*.>", "\r\nPUB x 0", '{"v":1}', "a/b"]
)
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | TEXT,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["conditions", "handled", "type", "registrations", "renewAt"]), inner
        )
    ),
    max_leaves=6,
)
OWNERS = st.lists(TEXT | TEXT.map("local/ManagedToken/ci/{}".format), max_size=3) | st.just(
    [f"local/ManagedToken/ci/app-{number}" for number in range(100)]
)
REFERENCES = st.fixed_dictionaries(
    {
        "apiVersion": TEXT | st.just("v1"),
        "kind": TEXT | st.just("ServiceAccount"),
        "name": TEXT,
        "controller": st.booleans(),
    }
)


@pytest.mark.parametrize("kind", WATCHED)
@settings(max_examples=25)
@given(data=st.data())
def test_whatever_an_object_holds_it_costs_one_small_entry_and_a_few_requests(kind, data):
    name = data.draw(st.just("app") | TEXT)
    namespace = "ci" if KINDS[kind].namespaced else ""
    marks = {"v": 1, "installation": "default", "object": f"local/{kind}/{namespace}/{name}"}
    keys = st.sampled_from([MARKS, PLAN, TOKEN, DELIVERY, REVOKE, KUBESPHERE_ROLE, MANAGED_PULL_SECRETS])
    annotations = {MARKS: json.dumps(marks | {"owners": data.draw(OWNERS)})} | data.draw(
        st.dictionaries(keys, TEXT, max_size=2)
    )
    metadata = {
        "name": name,
        "namespace": namespace,
        "uid": "1",
        "resourceVersion": "1",
        "annotations": annotations,
        "labels": {MANAGED_BY: "tokenherd"}
        | data.draw(st.dictionaries(TEXT | st.just(SEAL), TEXT, max_size=2)),
        "ownerReferences": data.draw(st.lists(REFERENCES, max_size=2)),
    }
    raw = {"metadata": metadata} | {field: data.draw(ANYTHING) for field in KINDS[kind].fields}
    seen = decoding.to_snapshot(
        decoding.decode(msgspec.json.encode(raw), decoding.RawObject), "local", KINDS[kind], "v1"
    )
    index, writer, enqueuer = Index(), CacheWriter(None, None), Mock()
    handler = ChangeHandler(
        Runtime(Settings(sources=tuple(SOURCES)), None, None, None), index, writer, enqueuer
    )

    handler.seen(seen)
    handler.seen(msgspec.structs.replace(seen, version="2"))

    assert len(writer.pending) <= 1 and len(index.owners()) <= MAX_INDEXED_OWNERS
    for subject, write in writer.pending.items():
        assert len(write.body) <= cache.MAX_ENTRY_BYTES and len(subject) < 3000
        assert subject.count(".") == 6 and not {*subject} & {*" \r\n*>"}


@pytest.mark.parametrize("depth", [3, 99, 100, 101, 2000, 9990])
def test_an_object_is_read_however_deep_its_managed_fields_are(depth):
    nested = '{"]\\"{":[' * (depth // 2) + "1" + "]}" * (depth // 2)
    text = f'{{"metadata":{{"managedFields":{nested},"name":"a[{{"}},"rules":[{{"verbs":["get"]}}]}}'.encode()

    for answer in (text, decoding.without_deep_nesting(text)):
        raw = decoding.decode(answer, decoding.RawObject)
        assert (raw.metadata.name, raw.rules) == ("a[{", [{"verbs": ["get"]}])


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from([None, "dev", "prod"]), st.booleans())))
def test_a_namespace_enqueues_a_selectors_owner_exactly_when_the_result_changes(edits):
    index, owner, namespaces = Index(), Ref("local", "RBACDefinition", "", "devs"), {}
    selector = Selector({"env": "dev"})
    dependency = selectors.as_dependency(selector)
    index.set_dependencies(owner, frozenset({dependency}))

    for version, (name, env, terminating) in enumerate(edits):
        ref, before = Ref("local", "Namespace", "", name), selectors.matching(selector, namespaces.values())
        namespaces.pop(name, None)
        if env:
            namespaces[name] = Snapshot(ref, name, str(version), terminating=terminating, labels={"env": env})
        after = selectors.matching(selector, namespaces.values())

        changed = {seen.ref for seen in before} != {seen.ref for seen in after}
        assert index.update(ref, namespaces.get(name)) == ({owner} if changed else set())
        assert index.digest(owner) == digest.of([selectors.term(dependency, after)])


@given(st.text(min_size=1, max_size=10), st.integers(10**9, 2 * 10**9), st.sampled_from([180, 3600]))
def test_each_owner_has_one_turn_a_day(name, start, period):
    owner = Ref("local", "ManagedToken", "ci", name)

    assert sum(has_its_turn(owner, at, at + period) for at in range(start, start + DAY, period)) == 1


@given(st.lists(st.integers(0, 20), max_size=6))
def test_every_namespace_has_a_turn_before_any_has_its_second(sizes):
    owners = [Ref("local", "Kind", str(ns), str(n)) for ns, size in enumerate(sizes) for n in range(size)]

    order = in_turns(owners)

    assert sorted(order) == sorted(owners)
    assert [int(owner.name) for owner in order] == sorted(int(owner.name) for owner in owners)


def test_an_owner_on_an_unreachable_cluster_backs_off_to_five_minutes():
    cluster = Simulation("ci")
    cluster.unavailable["edge"] = Problem(Reason.CLUSTER_UNREACHABLE, "edge", "It is down.")
    owner = cluster.create("ManagedToken", "ci/app", spec={"cluster": "edge"}).ref
    cluster.settle()

    waits = []
    for _ in range(9):
        waits.append(cluster.plans[owner].due - cluster.store.now)
        cluster.wait(waits[-1])

    assert waits == [5, 5, 10, 20, 40, 80, 160, 300, 300]


@pytest.mark.anyio
async def test_one_namespace_gets_only_so_much_priority():
    enqueuer = Enqueuer(None, None, Index(), CacheWriter(None, None))
    enqueuer.standing_by = False

    for namespace, count in (("noisy", 3 * PRIORITY_QUOTA), ("quiet", 1)):
        for owner in (Ref("local", "ManagedToken", namespace, str(number)) for number in range(count)):
            enqueuer.changed([owner], Cause.of("deleted", owner, "uid"), priority=True)

    assert [owner.namespace for owner in enqueuer._priority] == ["noisy"] * PRIORITY_QUOTA + ["quiet"]
    assert len(enqueuer._normal) == 2 * PRIORITY_QUOTA


def test_a_large_or_compressed_cache_entry_is_not_decoded():
    ref = Ref("local", "Role", "ci", "app")
    small = cache.encode_object(Snapshot(ref, "uid", "1"))
    large = small.replace(b"{", b"{" + b" " * cache.MAX_ENTRY_BYTES, 1)

    found = [
        cache.change_in(cache.object_subject(ref), body) for body in (small, large, zlib.compress(small))
    ]

    assert [bool(change) for change in found] == [True, False, False]


@pytest.mark.parametrize("owner", [("ManagedToken", "ci", "a.b"), ("RBACDefinition", "", "A:b")])
def test_a_journal_subject_names_its_owner(owner):
    subject = journal.entry_subject(Ref("local", *owner))

    assert journal.owner_of(subject) == Ref("local", *owner)
    assert journal.owner_of(subject + ".more") is journal.owner_of(journal.OWNERS + "x") is None


@pytest.mark.parametrize("seed", range(5))
def test_the_index_lists_just_the_objects_that_an_owner_has_however_many(seed):
    chance, index, owner = random.Random(seed), Index(), Ref("local", "ManagedToken", "ci", "app")
    has = set()
    for _ in range(400):
        ref = Ref("local", "Role", "ci", str(chance.randrange(4 + 5 * seed)))
        has ^= {ref}
        index.put(ref, Indexed(1, "uid", (owner,)) if ref in has else None)

        assert sorted(index.owned.get(owner, ())) == sorted(has)
        assert (owner in index.owned) == (owner in index.owners()) == bool(has)
