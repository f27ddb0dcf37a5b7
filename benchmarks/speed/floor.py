"""The floor: one list, then only the needed writes, 32 owners at a time."""

import asyncio
import os

from benchmarks.speed.writes import WORKLOADS, Client


async def main():
    client, (api, serve) = Client(), WORKLOADS[os.environ["BENCH_WORKLOAD"]]
    owners = iter((await client.call("GET", "/".join(api)))["items"])

    async def work():
        for owner in owners:
            await serve(client, owner["metadata"]["namespace"], owner["metadata"]["name"])

    await asyncio.gather(*(work() for _ in range(32)))
    await asyncio.Event().wait()


asyncio.run(main())
