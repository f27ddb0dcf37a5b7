"""Lists and watches the objects that hold tokens, and the ServiceAccounts that tokens depend on."""

from collections.abc import Callable
from typing import NoReturn

import anyio
import structlog

from tokenherd.inventory.findings import Findings, Found, Gap
from tokenherd.kube.client import WatchExpired, watch_collection
from tokenherd.kube.decoding import Metadata, Page, RawObject, decode
from tokenherd.kube.errors import KubeError
from tokenherd.kube.http import api
from tokenherd.kube.http.transport import Transport
from tokenherd.model.events.types import Owner
from tokenherd.model.marks import MARKS, Marks
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.text import versioned_json
from tokenherd.scanner.held import HeldTokens
from tokenherd.search.objects import HOLDERS, Holder, read_holders, search_object
from tokenherd.telemetry.health import Health
from tokenherd.telemetry.heartbeat import WatchHeartbeat

# A list reads every Secret, so a server in trouble is not asked often.
_LONGEST_WAIT = 30
# A server that stays away may come back from an etcd snapshot, which a watch would miss.
_FAILURES_BEFORE_RELIST = 3

log = structlog.get_logger(service="scanner")


class Watch:
    def __init__(
        self, transport: Transport, kind: str, held: HeldTokens, health: Health, on_change: Callable[[], None]
    ) -> None:
        self._transport, self._kind, self._held, self._on_change = transport, kind, held, on_change
        self._path = api.collection("v1", f"{kind.lower()}s")
        self._api = health.dependency("scanner", f"the list of {kind.lower()}s")
        self._heartbeat = WatchHeartbeat(LOCAL, kind)
        self._version, self._failures = "", 0
        self.listed = anyio.Event()

    async def run(self) -> NoReturn:
        with self._heartbeat:
            while True:
                self._heartbeat.beat()
                began = anyio.current_time()
                try:
                    self._version = self._version or await self._list()
                    await self._watch()
                except WatchExpired:
                    self._version, self._failures = "", self._failures + 1
                except KubeError as error:
                    if self._failures or not self._version:  # A proxy may reset any idle connection.
                        self._api.down(error)
                    self._failures += 1
                if self._failures >= _FAILURES_BEFORE_RELIST:
                    self._version = ""
                await anyio.sleep_until(began + min(max(self._failures, 1), _LONGEST_WAIT))

    async def _list(self) -> str:
        if self._kind in HOLDERS:
            vanished = self._held.known(self._kind)

            async def take(page: list[Holder]) -> None:
                self._heartbeat.heard()
                vanished.difference_update(
                    (self._kind, each.metadata.namespace, each.metadata.name) for each in page
                )
                await self._search(page)

            version = await read_holders(self._transport, self._kind, "", take)
            for address in vanished:
                self._held.see(Owner(*address, uid=""), [])
        else:
            # Accounts are read when a token is judged, so only the version is needed.
            first = await api.get(self._transport, self._path, Page[RawObject], params={"limit": "1"})
            version = first.metadata.resource_version
        self._held.all_changed()
        self.listed.set()
        self._on_change()
        return version

    async def _watch(self) -> None:
        into: type[Holder | RawObject] = HOLDERS.get(self._kind, RawObject)
        watch = watch_collection(self._transport, self._path, self._version, lambda raw: decode(raw, into))
        async with watch as events:
            self._failures = 0
            self._api.up()
            self._heartbeat.heard()
            async for what, seen in events:
                self._heartbeat.heard()
                meta = seen.metadata
                if isinstance(seen, RawObject):
                    self._held.changed((self._kind, meta.namespace, meta.name))
                elif what == "DELETED":
                    self._held.see(self._owner(meta), [])
                elif what != "BOOKMARK":
                    await self._search([seen])
                self._version = meta.resource_version
                self._on_change()

    async def _search(self, holders: list[Holder]) -> None:
        results = await anyio.to_thread.run_sync(lambda: [_tokens_in(each) for each in holders])
        for holder, (found, gaps) in zip(holders, results, strict=True):
            owner = self._owner(holder.metadata)
            if gaps and (owner.kind, owner.namespace, owner.name) not in self._held.skipped:
                log.warning("skipped at a limit", what=gaps[0].what, why=gaps[0].why)
            self._held.see(owner, found, skipped=bool(gaps))

    def _owner(self, meta: Metadata) -> Owner:
        return Owner(self._kind, meta.namespace, meta.name, meta.uid)


def _tokens_in(holder: Holder) -> tuple[list[Found], list[Gap]]:
    """Without the one that tokenherd delivered there, of which the reconciler tells."""
    findings, meta = Findings(), holder.metadata
    found = search_object(findings, LOCAL, holder)
    if any(each.delivered for each in found):
        marks = versioned_json.load((meta.annotations or {}).get(MARKS), Marks)
        if marks and marks.are_of(Ref(LOCAL, "Secret", meta.namespace, meta.name)):
            found = [each for each in found if not each.delivered]
    return found, findings.gaps
