"""Keeps a client for each cluster that is registered, as registrations are added, changed and removed."""

from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import NoReturn

import anyio
import structlog
from anyio.abc import TaskGroup, TaskStatus

from tokenherd.kube.auth.credentials import ConnectionConfig
from tokenherd.kube.client import Cluster
from tokenherd.kube.clusters.registration import (
    Registration,
    from_file,
    from_secrets,
    labels_of,
    list_secrets,
)
from tokenherd.kube.errors import KubeError
from tokenherd.kube.http import api
from tokenherd.kube.http.fallback import WithFallback
from tokenherd.kube.http.transport import Transport
from tokenherd.model.api.cluster_labels import ClusterLabels
from tokenherd.model.errors import TokenherdError, first_of
from tokenherd.model.marks import CLUSTER_LABEL
from tokenherd.model.refs import LOCAL
from tokenherd.model.settings import Settings
from tokenherd.telemetry.metrics import api_call_counter

FILE_CHECK_SECONDS = 1
RESTART_SECONDS = 10
SECRET_WATCH_SECONDS = 120
CLOSE_DELAY_SECONDS = 120  # For reconciles that still use a connection that was replaced.

log = structlog.get_logger()


class ClusterManager:
    """Each process reads the credentials for itself. They never cross the bus."""

    def __init__(self, local: Cluster, settings: Settings, user_agent: str) -> None:
        self.local = local
        self.remotes: dict[str, Cluster] = {}
        self.revisions: Counter[str] = Counter()  # How often each registration has changed.
        self.faults: dict[str, str] = {}  # Why each invalid registration cannot be used.
        self.labels = labels_of([], settings.clusters)  # As of the last list that succeeded.
        self.loaded = anyio.Event()
        self._settings, self._user_agent = settings, user_agent
        self._from_files: dict[str, Registration | str] = {}
        self._from_secrets: dict[str, Registration | str] = {}
        self._applied: dict[str, Registration | str] = {}
        self._secrets_fault = ""
        self._scopes: dict[str, anyio.CancelScope] = {}
        self._changed = anyio.Event()
        self._updating = anyio.Lock()

    def get(self, name: str) -> Cluster | None:
        return self.local if name == LOCAL else self.remotes.get(name)

    def why_unknown(self, name: str) -> str:
        settings = self._settings
        if fault := self.faults.get(name) or self._secrets_fault:
            return f"The cluster {name} cannot be used: {fault}."
        if not settings.named:
            return f"The cluster {name} is not known. To use other clusters, set TOKENHERD_NAME."
        secret = (
            f", or a Secret in {settings.namespace} labelled {CLUSTER_LABEL}={name}"
            if settings.namespace
            else ""
        )
        return f"The cluster {name} is not known. Add it with TOKENHERD_CLUSTERS{secret}."

    async def live_labels(self) -> ClusterLabels:
        secrets = (
            (await list_secrets(self.local.transport, self._settings.namespace or "")).items
            if self._reads_secrets
            else []
        )
        return labels_of(secrets or [], self._settings.clusters)

    @property
    def _reads_secrets(self) -> bool:
        # Only ManagedTokens reach other clusters, and no other source has rights on Secrets.
        settings = self._settings
        return bool(settings.namespace and settings.named and "managedtoken" in settings.sources)

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            if self._reads_secrets:
                first_list = anyio.Event()
                tasks.start_soon(self._watch_secrets, tasks, first_list)
                await first_list.wait()
            while True:
                self._from_files = {name: from_file(path) for name, path in self._settings.clusters.items()}
                await self._update(tasks)
                self.loaded.set()
                await anyio.sleep(FILE_CHECK_SECONDS)

    async def for_each_remote(self, serve: Callable[[Cluster], Awaitable[object]]) -> None:
        """Runs `serve` for each other cluster, until that is removed or its credentials change."""
        serving: dict[Cluster, anyio.CancelScope] = {}

        async def run(cluster: Cluster, scope: anyio.CancelScope) -> None:
            with scope:
                while True:
                    try:
                        await serve(cluster)
                    except Exception as error:
                        if isinstance(first_of(error), TokenherdError):
                            raise
                        # A bug that one cluster's answers trigger must not stop the others.
                        log.exception("serving a cluster failed unexpectedly", cluster=cluster.name)
                    await anyio.sleep(RESTART_SECONDS)

        async with anyio.create_task_group() as tasks:
            while True:
                current = set(self.remotes.values())
                for cluster in serving.keys() - current:
                    serving.pop(cluster).cancel()
                for cluster in current - serving.keys():
                    serving[cluster] = anyio.CancelScope()
                    tasks.start_soon(run, cluster, serving[cluster])
                await self._changed.wait()

    async def _watch_secrets(self, tasks: TaskGroup, first_list: anyio.Event) -> NoReturn:
        """Lists again after any event: there are few of these Secrets, and they seldom change."""
        path, local = api.collection("v1", "secrets", self._settings.namespace or ""), self.local.transport
        scope = {"labelSelector": CLUSTER_LABEL}
        while True:
            try:
                listed = await list_secrets(self.local.transport, self._settings.namespace or "")
                self.labels = labels_of(listed.items or [], self._settings.clusters)
                self._from_secrets, self._secrets_fault = from_secrets(listed.items or []), ""
                if first_list.is_set():  # `run` applies the first, once it has read the files too.
                    await self._update(tasks)
                first_list.set()
                since = {"resourceVersion": listed.metadata.resource_version, "watch": "1"}
                params = scope | since | {"timeoutSeconds": str(SECRET_WATCH_SECONDS)}
                async with local.stream(path, params=params, timeout=SECRET_WATCH_SECONDS + 15) as lines:
                    await anext(lines, None)
                await anyio.sleep(0.1)
            except KubeError as error:
                if error.is_forbidden:
                    if not self._secrets_fault:
                        log.warning("cannot read the Secrets that register clusters", why=str(error))
                    self._secrets_fault = str(error)
                    first_list.set()  # The local cluster's owners must not wait for this permission.
                await anyio.sleep(1)

    async def _update(self, tasks: TaskGroup) -> None:
        async with self._updating:
            desired = self._from_secrets | self._from_files
            for name in sorted(desired.keys() | self._applied.keys()):
                if desired.get(name) != self._applied.get(name):
                    await self._replace(tasks, name, desired.get(name))
            self._applied = desired

    async def _replace(self, tasks: TaskGroup, name: str, entry: Registration | str | None) -> None:
        self.faults.pop(name, None)
        old = self._scopes.get(name)
        try:
            if isinstance(entry, str):
                raise TokenherdError(entry)
            if entry:
                self.remotes[name], self._scopes[name] = await tasks.start(
                    self._keep_open, name, entry.configs()
                )
                log.info("cluster registered", cluster=name, origin=entry.origin)
            else:
                self._drop(name)
                log.info("cluster removed", cluster=name)
        except (TokenherdError, ValueError) as error:
            log.warning("a cluster cannot be used", cluster=name, why=str(error))
            if name in self._from_files and name in self.remotes:
                return  # A file that is being rewritten can be missing or half there.
            self.faults[name] = str(error)
            self._drop(name)
        self.revisions[name] += 1
        if old:
            old.deadline = anyio.current_time() + CLOSE_DELAY_SECONDS
        self._changed.set()
        self._changed = anyio.Event()

    def _drop(self, name: str) -> None:
        self.remotes.pop(name, None)
        self._scopes.pop(name, None)

    async def _keep_open(
        self,
        name: str,
        configs: list[ConnectionConfig],
        *,
        task_status: TaskStatus[tuple[Cluster, anyio.CancelScope]],
    ) -> None:
        """Runs until its scope is cancelled, since a transport must be closed in the task that opened it."""
        with anyio.CancelScope() as scope:
            async with AsyncExitStack() as stack:
                transport = await stack.enter_async_context(
                    Transport(configs[-1], user_agent=self._user_agent)
                )
                transport.count = api_call_counter("other")
                if len(configs) > 1:
                    preferred = WithFallback(configs[0], transport, user_agent=self._user_agent)
                    preferred.count = transport.count
                    transport = await stack.enter_async_context(preferred)
                task_status.started((Cluster(name, transport), scope))
                await anyio.sleep_forever()
