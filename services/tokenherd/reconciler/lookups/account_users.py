"""Which owners name a ServiceAccount, by live lists. It is checked before a deletion."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import anyio
import structlog

from tokenherd.concurrency import for_each
from tokenherd.kube.client import NotServed
from tokenherd.kube.errors import ApiError
from tokenherd.model.kinds import MANAGED_TOKEN, NAMESPACE
from tokenherd.model.marks import PRIVILEGED
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.planning.desired import Source
from tokenherd.reconciler.lookups.admission import AdmissionCheck
from tokenherd.runtime import Runtime

log = structlog.get_logger(service="reconciler")


@dataclass(eq=False)
class _Request:
    account: Ref
    answered: bool = False
    answer: frozenset[Ref] | None = None


class AccountUsers:
    """The reconciles that are waiting at one time share the lists."""

    def __init__(self, runtime: Runtime, guard: AdmissionCheck) -> None:
        self._runtime, self._guard = runtime, guard
        self._lock = anyio.Lock()
        self._requests: list[_Request] = []

    async def owners_naming(self, account: Ref) -> frozenset[Ref] | None:
        """None if a source that could name it may not be listed."""
        request = _Request(account)
        self._requests.append(request)
        try:
            async with self._lock:
                if not request.answered:
                    await self._answer(list(self._requests))
        finally:
            self._requests.remove(request)
        return request.answer

    async def _answer(self, requests: list[_Request]) -> None:
        naming: dict[Ref, set[Ref]] = {request.account: set() for request in requests}
        unknown: set[Ref] = set()

        async def look_in(source: Source, namespace: str) -> None:
            async for page, _ in self._runtime.local.pages(source.kind, namespace):
                for owner in page:
                    for account in source.accounts(owner) & naming.keys():
                        naming[account].add(owner.ref)

        for source in self._runtime.sources.values():
            accounts = {account for account in naming if source.where_named(account) is not None}
            try:
                await for_each(await self._namespaces(source, accounts), partial(look_in, source))
            except NotServed:
                pass
            except ApiError as error:
                log.warning("a ServiceAccount stays until all that may use it can be listed", why=str(error))
                unknown |= accounts
        for request in requests:
            request.answered = True
            request.answer = None if request.account in unknown else frozenset(naming[request.account])

    async def _namespaces(self, source: Source, accounts: set[Ref]) -> set[str]:
        """Where the source's owners could name these. The empty name is the whole cluster."""
        places = {source.where_named(account) or "" for account in accounts}
        if "" not in places:
            return places
        if source.kind is MANAGED_TOKEN and await self._is_guarded():
            # The guard lets only a privileged namespace name an account outside it.
            with suppress(ApiError):
                pages = self._runtime.local.pages(NAMESPACE, selector=f"{PRIVILEGED}=true")
                privileged = {seen.ref.name async for page, _ in pages for seen in page}
                return privileged | {account.namespace for account in accounts if account.cluster == LOCAL}
        return {""}

    async def _is_guarded(self) -> bool:
        return not (self._runtime.settings.no_guard or await self._guard.fault(MANAGED_TOKEN.name))
