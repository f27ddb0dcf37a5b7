"""Owners of one namespace, read with one list."""

import asyncio
import sys
from collections import Counter

import anyio
import pytest
import yaml

from tests.support import guard
from tokenherd.kube.cluster import Cluster
from tokenherd.kube.kubeconfig import load_access
from tokenherd.kube.transport import Transport
from tokenherd.model.refs import Ref
from tokenherd.reconciler import neighbours
from tokenherd.reconciler.neighbours import Neighbours


@pytest.fixture
async def cluster(kube, ns, tmp_path):
    """As a user who may do nothing yet. `answers` counts the statuses that it gets."""
    config = yaml.safe_load(kube.sandbox.kubeconfig.read_text())
    config["users"][0]["user"]["as"] = ns
    (path := tmp_path / "kubeconfig").write_text(yaml.safe_dump(config))
    async with Transport(load_access(str(path))) as transport:
        home = Cluster("local", transport)
        home.answers = Counter()
        transport.count = lambda status: home.answers.update([status])
        yield home


def allow(kube, ns, *verbs):
    permissions = ((ns, verb, "managedtokens.tokenherd.io") for verb in verbs)
    guard.allow(kube, ns, *permissions)


async def read_together(reader, cluster, ns, numbers):
    """Returns the version that each was read at, and the statuses of the answers that it took."""
    versions = {}

    async def read(number):
        seen = await reader.get(cluster, Ref("local", "ManagedToken", ns, f"app-{number}"))
        versions[number] = seen and seen.version

    cluster.answers.clear()
    async with anyio.create_task_group() as tasks:
        for number in numbers:
            tasks.start_soon(read, number)
    return versions, dict(cluster.answers)


def declare(herd, ns, count):
    return {n: herd.declare(f"{ns}/app-{n}")["metadata"]["resourceVersion"] for n in range(count)}


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("verbs", "asking", "answers"),
    [(("get", "list"), 6, {200: 1}), (("get", "list"), 3, {200: 3}), (("get",), 6, {403: 1, 200: 6})],
)
async def test_enough_of_them_share_a_list_if_that_is_allowed(
    own_herd, kube, ns, cluster, verbs, asking, answers
):
    allow(kube, ns, *verbs)
    made = declare(own_herd, ns, asking)

    assert await read_together(Neighbours(), cluster, ns, made) == (made, answers)


@pytest.mark.anyio
async def test_no_list_is_used_twice_and_only_not_found_says_that_one_is_gone(own_herd, kube, ns, cluster):
    allow(kube, ns, "get", "list")
    made, reader = declare(own_herd, ns, 6), Neighbours()
    await read_together(reader, cluster, ns, made)
    kube.delete("ManagedToken", f"{ns}/app-0")
    edited = own_herd.edit(f"{ns}/app-1", disabled=True)["metadata"]["resourceVersion"]

    assert await read_together(reader, cluster, ns, made) == (made | {0: None, 1: edited}, {200: 1, 404: 1})


@pytest.mark.anyio
async def test_a_namespace_of_too_many_is_not_listed_again(own_herd, kube, ns, cluster, monkeypatch):
    monkeypatch.setattr(neighbours, "MOST_LISTED", 4)
    allow(kube, ns, "get", "list")
    made, reader = declare(own_herd, ns, 6), Neighbours()

    assert await read_together(reader, cluster, ns, made) == (made, {200: 1 + 2})
    assert await read_together(reader, cluster, ns, made) == (made, {200: 6})


@pytest.mark.anyio
async def test_a_list_that_gets_no_answer_fails_nobody(own_herd, kube, ns, cluster, monkeypatch):
    monkeypatch.setattr(neighbours, "LIST_SECONDS", 0)  # Too short even to connect.
    allow(kube, ns, "get", "list")
    made, reader = declare(own_herd, ns, 6), Neighbours()

    assert await read_together(reader, cluster, ns, made) == (made, {0: 1, 200: 6})
    assert await read_together(reader, cluster, ns, made) == (made, {200: 6})


@pytest.mark.anyio
async def test_the_others_go_on_when_the_pass_that_gathered_them_is_cancelled(
    own_herd, kube, ns, cluster, monkeypatch
):
    monkeypatch.setattr(neighbours, "GATHERING_SECONDS", 3600)
    allow(kube, ns, "get", "list")
    made, reader = declare(own_herd, ns, 1), Neighbours()
    owner = Ref("local", "ManagedToken", ns, "app-0")
    leader, follower = (asyncio.create_task(reader.get(cluster, owner)) for _ in range(2))
    await anyio.wait_all_tasks_blocked()

    leader.cancel()

    assert (await follower).version == made[0]


def test_a_backlog_is_served_with_fewer_reads_than_owners(own_herd, ns):
    made, mark = declare(own_herd, ns, 12), len(own_herd.kube.requests_logged())
    own_herd.start("watcher")
    # However busy the machine, they have time to gather.
    patient = (
        "import tokenherd.reconciler.neighbours as n, tokenherd.cli as c; n.GATHERING_SECONDS = 1; c.main()"
    )
    own_herd.program = [sys.executable, "-c", patient]

    own_herd.start("reconciler")

    for number in made:
        own_herd.token(f"{ns}/app-{number}")
    about = ((r["verb"], r.get("objectRef", {})) for r in own_herd.requests(mark)[0])
    verbs = Counter(
        v for v, of in about if (of.get("resource"), of.get("namespace")) == ("managedtokens", ns)
    )
    assert verbs["list"] >= 1
    assert verbs["get"] + verbs["list"] < len(made)
