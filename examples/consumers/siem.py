"""Prints the audit events of several installations as JSON lines, for a SIEM's agent to pick up.

AUDIT_URLS has one NATS URL for each installation, with a reader's login, between spaces. Each event's
`source` names its installation. After a restart it goes on where it stopped.
"""

import asyncio
import os

import msgspec

from tokenherd import audit


async def forward(event: audit.Event) -> None:
    print(msgspec.json.encode(event).decode(), flush=True)


async def main() -> None:
    async with asyncio.TaskGroup() as readers:
        for url in os.environ["AUDIT_URLS"].split():
            readers.create_task(audit.subscribe(forward, since="start", durable="siem", nats_url=url))


asyncio.run(main())
