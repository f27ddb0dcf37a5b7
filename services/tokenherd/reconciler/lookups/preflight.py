"""The preflight gate's lookup: whether a ServiceAccount could install the manifests in a ConfigMap."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import accumulate
from weakref import WeakValueDictionary

import anyio
import msgspec
from msgspec.structs import replace

from tokenherd.kube.access.rbac import read_rbac
from tokenherd.kube.client import Cluster
from tokenherd.kube.discovery import read_kinds
from tokenherd.kube.errors import ApiError, KubeError
from tokenherd.kube.objects import config_map
from tokenherd.model.objects import Json
from tokenherd.model.permissions import Kinds, Subject
from tokenherd.model.refs import Ref
from tokenherd.model.text.yaml import InvalidInput
from tokenherd.planning.lookups import CouldInstall, PreflightResult
from tokenherd.preflight import check
from tokenherd.preflight.rbac.objects import Rbac

READ_INTERVAL = 10  # Seconds for each read of a cluster's RBAC, however many ask. Two may come at once.
GATHER = 0.25  # Owners that are due together arrive within this, and share a read.
LONGEST_WAIT = 12  # Seconds until an evaluation starts. This is within the owner's lease.
SLOW = 0.2  # Seconds. After a longer evaluation, its namespace pauses for as long again.

# What goes into a status or an event.
_MOST_MISSING, _MOST_BECAUSE, _MOST_BYTES, _LONGEST_FAULT = 100, 20, 100_000, 1000

_Read = tuple[Kinds, Rbac] | KubeError


@dataclass
class _SharedRead:
    lock: anyio.Lock = field(default_factory=anyio.Lock)
    began: float = -math.inf
    result: _Read | None = None


class Preflights:
    """Every answer rests on a read that began after it was asked for, so no gate opens on stale rights.

    One evaluation runs at a time, and namespaces take turns. Only that one has its ConfigMap in memory, and a
    read is kept only while an owner waits with it.
    """

    def __init__(self) -> None:
        self._reads = WeakValueDictionary[int, _SharedRead]()
        self._next_read: dict[str, float] = {}
        self._namespaces = WeakValueDictionary[str, anyio.Semaphore]()
        self._evaluating = anyio.Lock()

    async def run(self, lookup: CouldInstall, local: Cluster, there: Cluster) -> PreflightResult | None:
        """None if its turn did not come in time."""
        asked, shared = anyio.current_time(), self._reads.setdefault(id(there), _SharedRead())
        async with shared.lock:
            if shared.began <= asked:
                earliest = self._next_read.get(there.name, -math.inf)
                await anyio.sleep_until(max(earliest, asked + GATHER))
                began = anyio.current_time()
                shared.result, shared.began = await _read(there), began
                self._next_read[there.name] = max(earliest + READ_INTERVAL, anyio.current_time())
        # A slow read must leave time to use it.
        with anyio.move_on_at(max(asked + LONGEST_WAIT, anyio.current_time() + 1)) as queueing:
            async with self._namespaces.setdefault(lookup.config_map.namespace, anyio.Semaphore(1)):
                async with self._evaluating:
                    queueing.deadline, began = math.inf, anyio.current_time()
                    assert shared.result
                    answer = await _evaluate(lookup, local, shared.result)
                if (took := anyio.current_time() - began) > SLOW:
                    await anyio.sleep(min(took, 2))  # Its thread competed with the event loop.
                return answer
        return None


async def dry_run_preflight(
    lookup: CouldInstall, local: Cluster, there: Cluster, amend: Callable[[list[Json]], list[Json]]
) -> PreflightResult:
    """For a dry run. `amend` adds the RBAC that it has made only in memory."""
    return await _evaluate(lookup, local, await _read(there, amend))


async def _read(cluster: Cluster, amend: Callable[[list[Json]], list[Json]] = list) -> _Read:
    try:
        kinds, objects = await read_kinds(cluster.transport), amend(await read_rbac(cluster.transport))
    except KubeError as error:
        return error
    return kinds, await anyio.to_thread.run_sync(Rbac.of, objects)


async def _evaluate(lookup: CouldInstall, local: Cluster, read: _Read) -> PreflightResult:
    try:
        if isinstance(read, KubeError):
            raise read
        manifests = await config_map(local, lookup.config_map)
    except ApiError as error:
        if error.status != 403:
            raise
        return PreflightResult(fault=str(error))
    if manifests is None:
        return PreflightResult(fault="it does not exist")
    return await anyio.to_thread.run_sync(evaluate, manifests, lookup.account, *read)


def evaluate(manifests: dict[str, bytes], account: Ref, kinds: Kinds, rbac: Rbac) -> PreflightResult:
    """The result is small, whatever the manifests hold."""
    subject = Subject.of_account(account.namespace, account.name)
    try:
        missing = check(manifests, subject, account.namespace, kinds, rbac).missing
    except InvalidInput as error:
        return PreflightResult(fault=str(error)[:_LONGEST_FAULT])
    first = [replace(each, because=each.because[:_MOST_BECAUSE]) for each in missing[:_MOST_MISSING]]
    listed = sum(size <= _MOST_BYTES for size in accumulate(len(msgspec.json.encode(each)) for each in first))
    return PreflightResult(tuple(first[:listed]), unlisted=len(missing) - listed)
