"""A fresh control plane with owners on it, and a watch that tells when each is ready."""

import asyncio
import re
import sys
import time
from collections import Counter
from contextlib import ExitStack, asynccontextmanager

import psutil

from benchmarks.speed.writes import WORKLOADS, Client, path_of
from tests.support.herd import ROOT, clean_environment, install
from tests.support.kube import Kube
from tests.support.upstream import DEFINITION_CRD, addon_crd
from tokenherd.concurrency import for_each
from tokenherd.sandbox import Child, Sandbox

OWNERS_IN_A_NAMESPACE = 20
PATIENCE = 1800
DEFINITIONS = "/apis/rbacmanager.reactiveops.io/v1beta1", "rbacdefinitions"
_READY = re.compile(rb'(?:UID: |"serviceAccountUID":")([-0-9a-f]{36})')
_REQUESTS = re.compile(
    r'(?m)^apiserver_request_total\{.*,resource="(\w+)",scope="(\w*)".*verb="(\w+)".*\} (\S+)$'
)
_NAME = re.compile(rb'"name":"(owner-[0-9]+)"')


class Arena:
    def __init__(self, sandbox, workload, stack):
        self.sandbox, self.workload, self._stack = sandbox, workload, stack
        self.api = WORKLOADS[workload][0] if workload in WORKLOADS else DEFINITIONS
        self.environment = clean_environment() | {
            "BENCH_SERVER": sandbox.server,
            "BENCH_CA": sandbox.ca_pem,
            "BENCH_TOKEN": sandbox.admin_token,
            "BENCH_WORKLOAD": workload,
            "KUBECONFIG": str(sandbox.kubeconfig),
            "NATS_URL": sandbox.nats_url,
            "TOKENHERD_SOURCES": workload,
        }
        self.client = Client(self.environment)
        self.ready = {}  # The account's UID that each owner's status names, by the owner's number.
        self.children = []
        self._waiter = None

    def start(self, *arguments, **environment):
        log = self.sandbox.folder / f"contender-{len(self.children)}.log"
        settings = self.environment | environment
        child = Child([sys.executable, "-m", *arguments], log=log, env=settings, cwd=ROOT, name=arguments[-1])
        self._stack.callback(child.kill)
        self.children.append(child)
        return child

    def namespace(self, number):
        return f"cluster-{number // OWNERS_IN_A_NAMESPACE}"

    async def until(self, reached):
        """Returns when the watch showed it."""
        self._waiter, deadline = (
            (reached, done := asyncio.get_running_loop().create_future()),
            time.monotonic() + PATIENCE,
        )
        while not (done.done() or reached()):
            await asyncio.wait([done], timeout=1)
            assert time.monotonic() < deadline, "it never got there"
        return done.result() if done.done() else time.monotonic()

    async def repair_time(self, number):
        old, name = self.ready[number], f"owner-{number}{'-agent' if self.workload == 'addon' else ''}"
        began = time.monotonic()
        waiting = asyncio.ensure_future(self.until(lambda: self.ready[number] != old))
        await self.client.call(
            "DELETE", f"/api/v1/namespaces/{self.namespace(number)}/serviceaccounts/{name}"
        )
        return await waiting - began

    def servers_cpu(self):
        return sum(map(cpu_seconds, self.sandbox.processes.values()))

    async def requests(self):
        """By the API server's own count, for an owner's kinds. A list of one namespace is a read."""
        async with self.client.session.get("/metrics") as answer:
            lines = _REQUESTS.findall(await answer.text())
        kinds = {"serviceaccounts", "roles", "rolebindings", "secrets", "events", "namespaces", self.api[1]}
        counted = Counter()
        for resource, scope, verb, count in lines:
            if resource in kinds and verb != "WATCH":
                reading = "lists" if scope == "cluster" else "reads"
                counted[reading if verb in ("GET", "LIST") else "writes"] += float(count)
        return counted

    async def fill(self, count):
        async def make(number):
            root, plural = self.api
            kind = "ManagedClusterAddOn" if self.workload == "addon" else "ManagedToken"
            owner = {
                "apiVersion": root.removeprefix("/apis/"),
                "kind": kind,
                "metadata": {"name": f"owner-{number}"},
            }
            await self.client.call("POST", path_of(self.api, self.namespace(number)), owner)
            if plural == "managedclusteraddons":
                status = {"registrations": [{"type": "kubeClient", "kubeClient": {"driver": "token"}}]}
                await self.client.call(
                    "PATCH",
                    path_of(self.api, self.namespace(number), f"owner-{number}/status"),
                    {"status": status},
                )

        namespaces = {self.namespace(number) for number in range(count)}
        await for_each(
            namespaces,
            lambda name: self.client.call("POST", "/api/v1/namespaces", {"metadata": {"name": name}}),
        )
        await for_each(range(count), make, at_once=32)

    async def follow(self):
        listed = await self.client.call("GET", f"{'/'.join(self.api)}?limit=1")
        since = listed["metadata"]["resourceVersion"]
        path = f"{'/'.join(self.api)}?watch=1&timeoutSeconds=3600&resourceVersion={since}"
        async with self.client.session.get(path) as watch:
            async for line in watch.content:
                if b'"status":"True"' in line and (uid := _READY.search(line)):
                    self.ready[int(_NAME.search(line)[1][6:])] = uid[1]
                    if self._waiter and not self._waiter[1].done() and self._waiter[0]():
                        self._waiter[1].set_result(time.monotonic())
        raise AssertionError("the benchmark's own watch ended")


def cpu_seconds(child):
    return sum(psutil.Process(child.pid).cpu_times()[:2])


def peak_megabytes(child):
    with open(f"/proc/{child.pid}/status") as status:  # noqa: PTH123
        return int(re.search(r"VmHWM:\s+(\d+)", status.read())[1]) * 1024 / 1e6


@asynccontextmanager
async def arena(workload, count):
    with Sandbox(controller_manager=False) as sandbox, ExitStack() as stack:
        kube = Kube(sandbox)
        install(kube)
        kube.install_crd(addon_crd("v1beta1"))
        if workload not in WORKLOADS:
            kube.install_crd(DEFINITION_CRD)
        place = Arena(sandbox, workload, stack)
        async with place.client.session, asyncio.TaskGroup() as tasks:
            await place.fill(count)
            following = tasks.create_task(place.follow())
            yield place
            following.cancel()
