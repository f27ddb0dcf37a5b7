"""One contender on one fresh control plane. Each trial returns its figures."""

import asyncio
import json
import statistics
import time
from collections import Counter

from benchmarks.speed.arena import arena, cpu_seconds, peak_megabytes

SAMPLES = 40
BACKLOG = 5000
QUIET_CPU = 0.02  # Of a core.


async def rival(module, workload, count):
    async with arena(workload, count) as place:
        began, contender = time.monotonic(), place.start(f"benchmarks.speed.{module}")
        figures = {"rate": count / (await place.until(lambda: len(place.ready) == count) - began)}
        if module != "floor":
            await _until_quiet([contender])
            figures |= _percentiles(await _idle_repairs(place, count)) | {"rss": peak_megabytes(contender)}
        return figures


async def tokenherd(workload, count, **environment):
    async with arena(workload, count) as place:
        before, began = await place.requests(), time.monotonic()
        services = [place.start("tokenherd", name, **environment) for name in ("watcher", "reconciler")]
        busy = await _repairs_behind_a_backlog(place, count)
        figures = {"rate": count / (await place.until(lambda: len(place.ready) == count) - began)}
        await _until_quiet(services)
        figures["calls"] = (sum(await place.requests()) - sum(before)) / count
        figures["cpu_ms"] = {
            each.name: cpu_seconds(each) / count * 1000 for each in (*services, place.sandbox.nats.process)
        }
        figures["nats_rss"] = peak_megabytes(place.sandbox.nats.process)
        figures["nats_disk"] = sum(path.stat().st_size for path in place.sandbox.nats.folder.rglob("*")) / 1e6
        figures |= _percentiles(await _idle_repairs(place, count))
        figures["rss"] = {service.name: peak_megabytes(service) for service in services}
        if busy:
            return figures | {"behind_a_backlog": _percentiles(busy)}
        await _until_quiet(services)
        written = (await place.requests())[1]
        for service in services:
            service.stop()
        place.sandbox.nats.restart()
        await _until_quiet([place.start("tokenherd", name) for name in ("watcher", "reconciler")])
        return figures | {"writes_after_a_restart": (await place.requests())[1] - written}


async def in_parts(workload, count):
    """A watcher, a router and three workers, each a process."""
    async with arena(workload, count) as place:
        parts = [
            place.start("benchmarks.speed.half", half, "reconciler") for half in ("router", *["worker"] * 3)
        ]
        await _until_quiet(parts)
        idle, written = list(map(cpu_seconds, parts)), (await place.requests())[1]
        watcher = place.start("tokenherd", "watcher")
        await place.until(lambda: len(place.ready) == count)
        await _until_quiet([watcher, *parts])
        router, *workers = (cpu_seconds(part) - start for part, start in zip(parts, idle, strict=True))
        seconds = {
            "watcher": cpu_seconds(watcher),
            "router": router,
            "worker": sum(workers),
            "NATS": cpu_seconds(place.sandbox.nats.process),
        }
        served = [
            [
                line["owner"]
                for line in map(json.loads, part.log.read_text().splitlines())
                if line["event"] == "serviceaccount.created"
            ]
            for part in parts[1:]
        ]
        return {
            "cpu_ms": {part: spent / count * 1000 for part, spent in seconds.items()},
            "shares": list(map(len, served)),
            "done_twice": sum(
                times > 1 for times in Counter(owner for share in served for owner in share).values()
            ),
            "writes": ((await place.requests())[1] - written) / count,
        }


async def _idle_repairs(place, count):
    times = []
    for number in range(count - 1, 0, -count // SAMPLES):
        times.append(await place.repair_time(number))
        await asyncio.sleep(0.1)  # Paced, so that each finds the contender idle.
    return times


async def _repairs_behind_a_backlog(place, count):
    times = []
    if count > BACKLOG:
        await place.until(lambda: len(place.ready) >= 5 * SAMPLES)
        for number in list(place.ready)[:SAMPLES]:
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
