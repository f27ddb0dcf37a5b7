"""Prints every token event, with nothing but nats-py. It goes the same way in any language."""

import asyncio
import json
import os
from contextlib import suppress

import nats


async def main() -> None:
    client = await nats.connect(os.environ["NATS_URL"], max_reconnect_attempts=-1)
    events = await client.jetstream().pull_subscribe(
        "tokenherd.audit.token.>", durable="plain", stream="TOKENHERD_AUDIT"
    )
    while True:
        with suppress(TimeoutError):
            for message in await events.fetch():
                event = json.loads(message.data)
                data = event["data"]
                print(event["type"], data["owner"]["name"], data["reason"], data.get("tokenID"), flush=True)
                await message.ack()


asyncio.run(main())
