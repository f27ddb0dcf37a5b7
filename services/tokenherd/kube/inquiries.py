"""What an API server can tell besides its objects."""

import base64
import secrets
from urllib.parse import quote

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tokenherd.kube.cluster import Cluster, decoded
from tokenherd.kube.errors import ApiError, KubeError
from tokenherd.kube.redaction import redact
from tokenherd.kube.transport import Transport
from tokenherd.model.kinds import signing_keys_of
from tokenherd.model.refs import Ref
from tokenherd.model.snapshot import Snapshot


class _Key(Struct):
    kid: str = ""


class _KeySet(Struct):
    keys: list[_Key] | None = None


class TokenUser(Struct, frozen=True):
    username: str = ""


class TokenVerdict(Struct, frozen=True):
    authenticated: bool = False
    user: TokenUser = TokenUser()
    error: str = ""


class _Review(Struct):
    status: TokenVerdict


class _ConfigMap(Struct, rename="camel"):
    data: dict[str, str] | None = None
    binary_data: dict[str, str] | None = None


async def read_key_ids(transport: Transport, timeout: float = 10) -> list[str]:
    """Of the keys that sign the cluster's tokens, sorted."""
    # It answers 406 to application/json.
    answer = await transport.request(
        "GET", "/openid/v1/jwks", accept="application/jwk-set+json", timeout=timeout
    )
    published = decoded(msgspec.json.Decoder(_KeySet).decode, answer)
    return sorted({key.kid for key in published.keys or () if key.kid})


async def signing_keys(cluster: Cluster) -> Snapshot | None:
    """None after a failed or empty read, which must never look like "no key is good"."""
    try:
        ids = await read_key_ids(cluster.transport)
    except KubeError:
        return None
    return Snapshot(signing_keys_of(cluster.name), "", "", fields={"keys": ids}) if ids else None


async def review_token(transport: Transport, token: str, audiences: tuple[str, ...]) -> TokenVerdict:
    body = msgspec.json.encode({"spec": {"token": token, "audiences": audiences}})
    answer = await transport.request("POST", "/apis/authentication.k8s.io/v1/tokenreviews", body=body)
    verdict = decoded(msgspec.json.Decoder(_Review).decode, answer).status
    # An authentication webhook chooses its own words.
    return replace(verdict, error=redact(verdict.error.replace(token, "(the token)")))


async def refuses(cluster: Cluster, token: str, audiences: tuple[str, ...]) -> bool:
    # Answers are cached by token and audiences. One more audience gets a fresh one.
    verdict = await review_token(cluster.transport, token, (*audiences, secrets.token_hex(8)))
    return not verdict.authenticated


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
