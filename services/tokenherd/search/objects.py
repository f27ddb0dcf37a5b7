"""Searches a cluster's Secrets and ConfigMaps."""

from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

import anyio

from tokenherd.concurrency import task_group
from tokenherd.inventory.findings import Findings, Found, Gap, Location
from tokenherd.inventory.holders import holder_of
from tokenherd.kube.access.rbac import namespace_exists
from tokenherd.kube.auth.schema import Opaque
from tokenherd.kube.client import LIST_TIMEOUT, PAGE_SIZE
from tokenherd.kube.decoding import Metadata, Page, decode
from tokenherd.kube.errors import KubeError
from tokenherd.kube.http import api
from tokenherd.kube.http.transport import Transport
from tokenherd.kube.tokens.dependencies import list_metadata, live_legacy_secret, live_object
from tokenherd.model.adoptable import why_not_adopt
from tokenherd.model.marks import ANCHOR_PREFIX, MANAGED_BY
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import Ref
from tokenherd.model.text import versioned_json
from tokenherd.model.tokens import DELIVERY, LEGACY_TYPE, Delivery
from tokenherd.search.target import ALL_NAMESPACES, Target, namespace_words

_PAGE_BYTES = 8 * 2**20
_SMALLEST_PAGE = 20


class Secret(Opaque, frozen=True):
    metadata: Metadata
    type: str = ""
    immutable: bool | None = None
    data: dict[str, bytes | None] | None = None


class ConfigMap(Opaque, frozen=True, rename="camel"):
    metadata: Metadata
    data: dict[str, str | None] | None = None
    binary_data: dict[str, bytes | None] | None = None


Holder = Secret | ConfigMap
HOLDERS: dict[str, type[Holder]] = {"Secret": Secret, "ConfigMap": ConfigMap}


def search_object(findings: Findings, cluster: str, holder: Holder) -> list[Found]:
    meta = holder.metadata
    if isinstance(holder, Secret):
        data, type_ = holder.data or {}, holder.type
    else:
        texts = {key: (text or "").encode() for key, text in (holder.data or {}).items()}
        data, type_ = texts | (holder.binary_data or {}), ""
    words = holder_of(type_, meta.labels or {}, data)
    kind, adoptable = type(holder).__name__, isinstance(holder, Secret) and _is_adoptable(holder)
    within = Location(kind, meta.namespace, meta.name, "", cluster, holder=words, adoptable=adoptable)
    held = findings.search(within, ((key, value) for key, value in data.items() if value), meta.annotations)
    if held and (delivery := versioned_json.load((meta.annotations or {}).get(DELIVERY), Delivery)):
        for each in held:
            each.delivered |= each.id == delivery.token.id
    return held


def _is_adoptable(secret: Secret) -> bool:
    meta = secret.metadata
    seen = Snapshot(
        Ref("", "Secret", meta.namespace, meta.name),
        meta.uid,
        meta.resource_version,
        terminating=meta.deletion_timestamp is not None,
        labels=meta.labels or {},
        fields={"type": secret.type, "immutable": secret.immutable},
        owner_references=meta.owner_references or (),
    )
    return seen.labels.get(MANAGED_BY) != "tokenherd" and not why_not_adopt(seen)


async def search_cluster(findings: Findings, target: Target) -> None:
    """What may not be read becomes a gap."""
    if target.namespace is None:
        return
    before = sum(findings.searched.values())
    for kind in HOLDERS:
        findings.gaps.extend(await _search_within(findings, target, kind, target.namespace))
    if target.namespace and sum(findings.searched.values()) == before:
        with suppress(KubeError):
            if not await namespace_exists(target.transport, target.namespace):
                findings.gaps.append(Gap(f"namespace {target.namespace}", "it does not exist", target.name))


async def _search_within(findings: Findings, target: Target, kind: str, namespace: str) -> list[Gap]:
    """Someone who may not list across namespaces may still list in some of them."""
    try:
        await _search_kind(findings, target, kind, namespace)
        return []
    except KubeError as error:
        gaps = [target.gap(f"{kind}s in {namespace_words(namespace)}", error)]
        if namespace != ALL_NAMESPACES or not error.is_forbidden:
            return gaps
    try:
        namespaces, gaps = [each.name async for each in list_metadata(target.transport, "Namespace")], []
    except KubeError:
        namespaces = [target.own_namespace]
    for each in filter(None, namespaces):
        gaps += await _search_within(findings, target, kind, each)
    return gaps


async def _search_kind(findings: Findings, target: Target, kind: str, namespace: str) -> None:
    def search(page: list[Holder]) -> None:
        for holder in page:
            search_object(findings, target.name, holder)
            meta = holder.metadata
            if isinstance(holder, Secret) and holder.type == LEGACY_TYPE:
                token = (holder.data or {}).get("token") or b""
                target.secrets[meta.namespace, meta.name] = live_legacy_secret(meta, token)
            elif isinstance(holder, Secret) and meta.name.startswith(ANCHOR_PREFIX):
                target.secrets[meta.namespace, meta.name] = live_object(meta)

    await read_holders(target.transport, kind, namespace, lambda page: anyio.to_thread.run_sync(search, page))


async def read_holder(transport: Transport, secret: Ref) -> Secret | None:
    return await api.find(transport, api.collection("v1", "secrets", secret.namespace), secret.name, Secret)


async def read_holders(
    transport: Transport, kind: str, namespace: str, take: Callable[[list[Holder]], Coroutine[Any, Any, None]]
) -> str:
    """Passes on each page while the next is fetched, and returns the version from which to watch.

    A Secret can have a megabyte, so a page has fewer of them when they are large.
    """
    path, params = api.collection("v1", f"{kind.lower()}s", namespace), {"limit": str(_SMALLEST_PAGE)}
    into: type[Page[Holder]] = Page[HOLDERS[kind]]  # type: ignore[valid-type]
    items: list[Holder] = []
    while True:
        async with task_group() as tasks:
            tasks.start_soon(take, items)
            answer = await transport.request("GET", path, params=params, timeout=LIST_TIMEOUT)
        page = decode(answer, into)
        items = page.items or []
        if not page.metadata.next_page:
            await take(items)
            return page.metadata.resource_version
        fitting = _PAGE_BYTES * len(items) // len(answer)
        params = {
            "limit": str(min(max(fitting, _SMALLEST_PAGE), PAGE_SIZE)),
            "continue": page.metadata.next_page,
        }
