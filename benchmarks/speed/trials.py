"""Contenders on fresh control planes. Each trial returns its figures."""

import asyncio
import json
import statistics
import time
from collections import Counter, defaultdict
from contextlib import AsyncExitStack
from itertools import chain

from benchmarks.speed.arena import arena, cpu_seconds, peak_megabytes
from benchmarks.speed.writes import RBAC
from tests.chaos.collector import Collector
from tests.support.bus import BusClient
from tokenherd.concurrency import for_each

IDLE_SAMPLES = 200
BUSY_SAMPLES = 40
BACKLOG = 5000
SERVICES = ["tokenherd", "watcher"], ["tokenherd", "reconciler"]
COMMANDS = {
    "tokenherd": SERVICES,
    "floor": [["benchmarks.speed.floor"]],
    "kopf": [["benchmarks.speed.kopf_operator"]],
}
QUIET_CPU = 0.02  # Of a core.


async def rate(contender, workload, count):
    async with arena(workload, count) as place:
        before = await place.requests()
        figures, children = await _make_ready(place, count, *COMMANDS[contender])
        await _until_quiet(children)
        return figures | {"calls": _calls(await place.requests() - before) / count}


async def idle_repairs(workload, count):
    """Kopf and tokenherd take turns, each on its own control plane, so that both meet the same drift."""
    async with AsyncExitStack() as stack:
        places, times = {}, defaultdict(list)
        for name in ("kopf", "tokenherd"):
            places[name] = await stack.enter_async_context(arena(workload, count))
            await _until_quiet((await _make_ready(places[name], count, *COMMANDS[name]))[1])
        for number in range(0, count, max(count // IDLE_SAMPLES, 1)):
            for name, place in places.items():
                times[name].append(await place.repair_time(number))
                await asyncio.sleep(0.1)  # Paced, so that each finds the contender idle.
        return {name: _percentiles(each) for name, each in times.items()}


async def tokenherd(workload, count):
    async with arena(workload, count) as place:
        before, busy = await place.requests(), asyncio.ensure_future(_repairs_behind_a_backlog(place, count))
        figures, services = await _make_ready(place, count, *SERVICES, meanwhile=busy)
        await _until_quiet(services)
        figures["calls"], nats = _calls(await place.requests() - before) / count, place.sandbox.nats
        figures["cpu_ms"] |= {
            each.name: cpu_seconds(each) / count * 1000 for each in (*services, nats.process)
        }
        figures["nats_rss"] = peak_megabytes(nats.process)
        figures["nats_disk"] = sum(path.stat().st_size for path in nats.folder.rglob("*")) / 1e6
        figures["rss"] = {service.name: peak_megabytes(service) for service in services}
        if busy.result():
            return figures | {"behind_a_backlog": _percentiles(busy.result())}
        before = await place.requests()
        for service in services:
            service.stop()
        nats.restart()
        await _until_quiet([place.start(*command) for command in SERVICES])
        return figures | {"writes_after_a_restart": (await place.requests() - before)["writes"]}


async def exporting(workload, count):
    """With every span sent to a collector, which shares the cores."""
    with Collector() as collector:
        async with arena(workload, count) as place:
            place.environment["OTEL_EXPORTER_OTLP_ENDPOINT"] = collector.url
            return (await _make_ready(place, count, *SERVICES))[0]


async def three_reconcilers(workload, count):
    async with arena(workload, count) as place:
        reconcilers = [place.start("tokenherd", "reconciler") for _ in range(3)]
        await _until_quiet(reconcilers)
        before, watcher = await place.requests(), place.start("tokenherd", "watcher")
        await place.until(lambda: len(place.ready) == count)
        await _until_quiet([watcher, *reconcilers])
        logs = (map(json.loads, each.log.read_text().splitlines()) for each in reconcilers)
        served = [
            [line["owner"] for line in log if line["event"] == "serviceaccount.created"] for log in logs
        ]
        return {
            "shares": list(map(len, served)),
            "done_twice": sum(times > 1 for times in Counter(chain(*served)).values()),
            "writes": (await place.requests() - before)["writes"] / count,
        }


async def wide_definition(count):
    """One RBACDefinition that selects so many namespaces, and then one namespace more."""
    async with arena("rbacdefinition", 0) as place:
        call = place.client.call

        def add(number):
            metadata = {"name": f"team-{number}", "labels": {"wide": "yes"}}
            return call("POST", "/api/v1/namespaces", {"metadata": metadata})

        async def bound(number):
            path = f"/apis/{RBAC}/v1/namespaces/team-{number}/rolebindings?watch=1&resourceVersion=0"
            async with place.client.session.get(path) as watch:
                assert b'"ADDED"' in await watch.content.readline()
            return time.monotonic()

        await for_each(range(count), add)
        services = [place.start(*command) for command in SERVICES]
        await _until_quiet(services)
        grant = {"clusterRole": "view", "namespaceSelector": {"matchLabels": {"wide": "yes"}}}
        entry = {"name": "all", "subjects": [{"kind": "Group", "name": "all"}], "roleBindings": [grant]}
        definition = {"apiVersion": place.api[0].removeprefix("/apis/"), "kind": "RBACDefinition"}
        definition |= {"metadata": {"name": "wide"}, "rbacBindings": [entry]}
        began = time.monotonic()
        await call("POST", "/".join(place.api), definition)
        figures = {"seconds": await bound(max(range(count), key=str)) - began}  # They are made by name.
        await _until_quiet(services)
        bindings = await call("GET", f"/apis/{RBAC}/v1/rolebindings?labelSelector=rbac-manager")
        before, began = await place.requests(), time.monotonic()
        await add(count)
        figures["one_more_seconds"] = await bound(count) - began
        await _until_quiet(services)
        return figures | {
            "bindings": len(bindings["items"]),
            "one_more": await place.requests() - before - Counter(writes=1),  # The namespace itself is ours.
            "largest_message": _largest_message(place.sandbox.nats_url),
            "rss": {service.name: peak_megabytes(service) for service in services},
        }


def _largest_message(url):
    with BusClient(url) as bus:
        lists = ("TOKENHERD_CHANGES", "tokenherd.changes.holdings.>"), ("TOKENHERD_JOURNAL", ">")
        return max(len(message.data) for where in lists for message in bus.messages(*where))


async def _make_ready(place, count, *commands, meanwhile=None):
    spent, began = place.servers_cpu(), time.monotonic()
    children = [place.start(*command) for command in commands]
    if meanwhile:
        await meanwhile
    rate = count / (await place.until(lambda: len(place.ready) == count) - began)
    seconds = {"servers": place.servers_cpu() - spent, "contender": sum(map(cpu_seconds, children))}
    return {"rate": rate, "cpu_ms": {part: each / count * 1000 for part, each in seconds.items()}}, children


def _calls(requests):
    return requests["reads"] + requests["writes"]


async def _repairs_behind_a_backlog(place, count):
    times = []
    if count > BACKLOG:
        await place.until(lambda: len(place.ready) >= 5 * BUSY_SAMPLES)
        for number in list(place.ready)[:BUSY_SAMPLES]:
            if count - len(place.ready) >= BACKLOG:
                times.append(await place.repair_time(number))
                await asyncio.sleep(0.5)
    return times


async def _until_quiet(children):
    while True:
        before = sum(map(cpu_seconds, children))
        await asyncio.sleep(1)
        if sum(map(cpu_seconds, children)) - before <= QUIET_CPU * len(children):
            return


def _percentiles(seconds):
    cuts = statistics.quantiles(seconds, n=20, method="inclusive")
    return {"p50_ms": cuts[9] * 1000, "p95_ms": cuts[18] * 1000}
