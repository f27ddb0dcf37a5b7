"""Posts a line to WEBHOOK_URL, in Slack's format, whenever a token is invalidated."""

import asyncio
import os

import aiohttp

from tokenherd import audit

URL = os.environ["WEBHOOK_URL"]


async def notify(event: audit.Event) -> None:
    async with aiohttp.request("POST", URL, json={"text": audit.narrate(event)}) as response:
        if not response.ok:  # Raising brings the event again. The URL is a secret, so it is not named.
            raise RuntimeError(f"the webhook answered {response.status}")


asyncio.run(audit.subscribe(notify, types=["token.invalidated"], durable="webhook"))
