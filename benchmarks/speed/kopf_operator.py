"""The same writes by kopf. Raw event handlers, so it stores nothing; no drift check, and no audit."""

import asyncio
import base64
import logging
import os

import kopf
import uvloop

from benchmarks.speed.writes import LABEL, WORKLOADS, Client

API, serve = WORKLOADS[os.environ["BENCH_WORKLOAD"]]
GROUP, VERSION = API[0].split("/")[2:]


@kopf.on.login()
def login(**_):
    ca_data = base64.b64encode(os.environ["BENCH_CA"].encode())
    return kopf.ConnectionInfo(
        server=os.environ["BENCH_SERVER"], ca_data=ca_data, token=os.environ["BENCH_TOKEN"]
    )


@kopf.on.startup()
async def start(settings, memo, **_):
    settings.posting.enabled = False
    settings.scanning.disabled = True
    logging.disable(logging.INFO)
    memo.client, memo.slots = Client(), asyncio.Semaphore(32)


@kopf.on.event(GROUP, VERSION, API[1], when=lambda status, **_: not status.get("conditions"))
async def on_owner(namespace, name, memo, **_):
    async with memo.slots:
        await serve(memo.client, namespace, name)


@kopf.on.event(
    "v1", "serviceaccounts", labels={LABEL: kopf.PRESENT}, when=lambda type, **_: type == "DELETED"
)
async def on_deleted_account(namespace, labels, memo, **_):
    await serve(memo.client, namespace, labels[LABEL], account_only=True)


uvloop.run(kopf.operator(clusterwide=True, standalone=True))  # As tokenherd and the `kopf` command do.
