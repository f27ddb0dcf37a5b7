"""What an API server can tell besides its objects."""

import base64
import secrets
from urllib.parse import quote

import msgspec
from msgspec import Struct

from tokenherd.kube.cluster import Cluster, decoded
from tokenherd.kube.errors import ApiError, KubeError
from tokenherd.model.kinds import signing_keys_of
from tokenherd.model.refs import Ref
from tokenherd.model.snapshot import Snapshot


class _Key(Struct):
    kid: str = ""


class _KeySet(Struct):
    keys: list[_Key] | None = None


class _ReviewStatus(Struct):
    authenticated: bool = False


class _Review(Struct):
    status: _ReviewStatus


class _ConfigMap(Struct, rename="camel"):
    data: dict[str, str] | None = None
    binary_data: dict[str, str] | None = None


async def signing_keys(cluster: Cluster) -> Snapshot | None:
    """None after a failed or empty read, which must never look like "no key is good"."""
    try:
        # It answers 406 to application/json.
        answer = await cluster.transport.request("GET", "/openid/v1/jwks", accept="application/jwk-set+json")
        published = decoded(msgspec.json.Decoder(_KeySet).decode, answer)
    except KubeError:
        return None
    ids = sorted({key.kid for key in published.keys or () if key.kid})
    return Snapshot(signing_keys_of(cluster.name), "", "", fields={"keys": ids}) if ids else None


async def refuses(cluster: Cluster, token: str, audiences: tuple[str, ...]) -> bool:
    # Answers are cached by token and audiences. One more audience gets a fresh one.
    review = {"spec": {"token": token, "audiences": [*audiences, secrets.token_hex(8)]}}
    answer = await cluster.post("/apis/authentication.k8s.io/v1/tokenreviews", review)
    return not decoded(msgspec.json.Decoder(_Review).decode, answer).status.authenticated


async def config_map(cluster: Cluster, ref: Ref) -> dict[str, bytes] | None:
    path = f"/api/v1/namespaces/{quote(ref.namespace, safe='')}/configmaps/{quote(ref.name, safe='')}"
    try:
        found = decoded(msgspec.json.Decoder(_ConfigMap).decode, await cluster.transport.request("GET", path))
    except ApiError as error:
        if error.status == 404 and error.details_name:
            return None
        raise
    binary = {key: base64.b64decode(value) for key, value in (found.binary_data or {}).items()}
    return dict(sorted((binary | {key: text.encode() for key, text in (found.data or {}).items()}).items()))
