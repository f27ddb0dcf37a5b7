"""The requests with which a command changes a hub or another cluster, as its administrator."""

from contextlib import suppress

from msgspec import Struct

from tokenherd.kube.decoding import Metadata
from tokenherd.kube.errors import ApiError
from tokenherd.kube.http import api
from tokenherd.kube.http.transport import Transport
from tokenherd.kube.objects import read_metadata
from tokenherd.model.kinds import KINDS
from tokenherd.model.objects import Json
from tokenherd.model.refs import Ref

_AS_COMMAND = {"fieldManager": "tokenherd-cli"}


class _Answer(Struct):
    metadata: Metadata


def ref_of(manifest: Json, cluster: str) -> Ref:
    metadata = manifest["metadata"]
    return Ref(cluster, manifest["kind"], metadata.get("namespace", ""), metadata["name"])


async def find(transport: Transport, ref: Ref) -> Json | None:
    found: Json | None = await api.find(transport, _collection(ref), ref.name, dict)
    return found


async def create(transport: Transport, ref: Ref, manifest: Json) -> None:
    await api.send(transport, "POST", _collection(ref), manifest, _Answer, params=_AS_COMMAND)


async def patch(transport: Transport, ref: Ref, body: Json) -> None:
    path, merge = api.member(_collection(ref), ref.name), "application/merge-patch+json"
    await api.send(transport, "PATCH", path, body, _Answer, params=_AS_COMMAND, content_type=merge)


async def delete(transport: Transport, ref: Ref, uid: str) -> None:
    """That it is gone already, or has made way for another of its name, is no failure."""
    try:
        path = api.member(_collection(ref), ref.name)
        await api.send(transport, "DELETE", path, {"preconditions": {"uid": uid}}, _Answer)
    except ApiError as error:
        if error.status not in (404, 409):
            raise


async def cluster_uid(transport: Transport) -> str:
    """Empty if it may not be read."""
    with suppress(ApiError):
        return found.uid if (found := await read_metadata(transport, "Namespace", "", "kube-system")) else ""
    return ""


def _collection(ref: Ref) -> str:
    kind = KINDS[ref.kind]
    return api.collection(kind.api_version(), kind.plural, ref.namespace)
