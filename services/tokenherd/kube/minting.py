"""Asking the API server for a token."""

import base64

import msgspec
from msgspec import Struct

from tokenherd.kube.cluster import Cluster, decoded
from tokenherd.model.refs import Ref
from tokenherd.model.snapshot import Snapshot


class Minted(Struct, frozen=True):
    token: str
    id: str
    granted: int  # Seconds. The server may grant less than was asked, with no error.
    expires_at: str
    audiences: tuple[str, ...]

    def __repr__(self) -> str:
        return f"Minted(id={self.id!r})"


class _Claims(Struct):
    iat: int
    exp: int
    jti: str = ""


class _Spec(Struct):
    audiences: tuple[str, ...] | None = None


class _Status(Struct, rename="camel"):
    token: str
    expiration_timestamp: str


class _TokenRequest(Struct):
    spec: _Spec
    status: _Status


async def mint(
    cluster: Cluster,
    account: Ref,
    account_uid: str,
    anchor: Snapshot,
    lifetime: int,
    audiences: tuple[str, ...],
) -> Minted:
    """Fails with 409 if the account has another UID by now."""
    request = {
        "apiVersion": "authentication.k8s.io/v1",
        "kind": "TokenRequest",
        "metadata": {"uid": account_uid},
        "spec": {
            "audiences": audiences,
            "expirationSeconds": lifetime,
            "boundObjectRef": {
                "apiVersion": "v1",
                "kind": "Secret",
                "name": anchor.ref.name,
                "uid": anchor.uid,
            },
        },
    }
    return decoded(
        lambda answer: _read(answer, anchor), await cluster.post(cluster.path(account) + "/token", request)
    )


def _read(answer: bytes, anchor: Snapshot) -> Minted:
    granted = msgspec.json.decode(answer, type=_TokenRequest)
    _, payload, _ = granted.status.token.split(".")
    claims = msgspec.json.decode(base64.urlsafe_b64decode(payload + "=="), type=_Claims)
    return Minted(
        granted.status.token,
        claims.jti or anchor.uid,  # Before Kubernetes 1.32 the claim can be switched off.
        claims.exp - claims.iat,
        granted.status.expiration_timestamp,
        granted.spec.audiences or (),
    )
