"""The conventions that every Kubernetes API shares: paths, JSON bodies, NotFound and paged lists."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar
from urllib.parse import quote

from tokenherd.kube.decoding import Page, decode
from tokenherd.kube.errors import ApiError
from tokenherd.kube.http.transport import Transport
from tokenherd.model.objects import Json

T = TypeVar("T")

# Accept headers. With no other type after them, a server cannot answer with a Secret's data.
METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
METADATA_OR_WHOLE_LIST = f"{METADATA_LIST},application/json"


def collection(api_version: str, plural: str, namespace: str = "") -> str:
    root = "/apis" if "/" in api_version else "/api"
    within = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
    return f"{root}/{api_version}{within}/{plural}"


def member(collection: str, name: str) -> str:
    return f"{collection}/{quote(name, safe='')}"


async def get(transport: Transport, path: str, into: type[T], **options: Any) -> T:
    """`options` are those of `Transport.request`."""
    return decode(await transport.request("GET", path, **options), into)


async def find(transport: Transport, collection: str, name: str, into: type[T], **options: Any) -> T | None:
    """None if there is no such object. The 404 of a proxy, or of an API that is not served, is raised."""
    try:
        return await get(transport, member(collection, name), into, **options)
    except ApiError as error:
        if error.status == 404 and error.details_name:
            return None
        raise


async def send(transport: Transport, method: str, path: str, body: Json, into: type[T], **options: Any) -> T:
    return decode(await transport.request(method, path, body=body, **options), into)


async def pages(read: Callable[..., Awaitable[Page[T]]], params: dict[str, str]) -> AsyncIterator[Page[T]]:
    """Calls `read(params=...)` for each page of a list."""
    while True:
        page = await read(params=params)
        yield page
        if not page.metadata.next_page:
            return
        params = params | {"continue": page.metadata.next_page}
