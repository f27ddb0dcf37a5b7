"""What NATS's `sync_interval` costs. One server for each setting takes turns, so all meet the same load."""

import asyncio
import statistics
import time
from contextlib import AsyncExitStack

import nats

from tokenherd.sandbox import NatsServer, ensure_nats_server

INTERVALS = ("2m", "1s", "always")  # The first is NATS's default.
TURNS, WRITES, AT_ONCE, BODY = 40, 20, 64, b"x" * 1024


async def seconds_for(jetstream, writers):
    """Each writer waits for every acknowledgement, as a worker does for its journal entry."""

    async def write(subject):
        for _ in range(WRITES):
            await jetstream.publish(subject, BODY)

    began = time.perf_counter()
    await asyncio.gather(*(write(f"entry.{index}") for index in range(writers)))
    return time.perf_counter() - began


async def main():
    async with AsyncExitStack() as stack:
        streams = {}
        for interval in INTERVALS:
            config = f'jetstream {{ sync_interval: "{interval}" }}'
            server = stack.enter_context(NatsServer(ensure_nats_server(), config=config))
            streams[interval] = (await stack.enter_async_context(await nats.connect(server.url))).jetstream()
            await streams[interval].add_stream(name="JOURNAL", subjects=["entry.*"], max_msgs_per_subject=1)
        for writers in (1, AT_ONCE):
            times = {interval: [] for interval in INTERVALS}
            for _ in range(TURNS):
                for interval, jetstream in streams.items():
                    times[interval].append(await seconds_for(jetstream, writers))
            for interval, own in times.items():
                ratio = statistics.median(map(float.__truediv__, times[INTERVALS[0]], own))
                rate = writers * WRITES / statistics.median(own)
                print(f"{writers:2} at once  {interval:6}  {rate:6,.0f} a second  {ratio:.2f} of the default")


if __name__ == "__main__":
    asyncio.run(main())
