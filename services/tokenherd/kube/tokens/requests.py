"""A TokenRequest, and its answer."""

import base64

import msgspec
from msgspec import Struct

from tokenherd.kube.decoding import NO_OBJECT, decode
from tokenherd.kube.errors import ApiError, Unreachable
from tokenherd.model.objects import Json, Snapshot


class Minted(Struct, frozen=True):
    token: str
    id: str
    granted: int  # Seconds. The server may grant less than was asked, with no error.
    expires_at: str
    audiences: tuple[str, ...]
    key_id: str = ""

    def __repr__(self) -> str:
        return f"Minted(id={self.id!r})"


class _Header(Struct):
    kid: str = ""


class _Named(Struct):
    uid: str


class _Subject(Struct):
    serviceaccount: _Named


class _Claims(Struct):
    iat: int
    exp: int
    subject: _Subject = msgspec.field(name="kubernetes.io")
    jti: str = ""


class _Spec(Struct):
    audiences: tuple[str, ...] | None = None


class _Status(Struct, rename="camel"):
    token: str
    expiration_timestamp: str


class _TokenRequest(Struct):
    spec: _Spec
    status: _Status


def token_request(account_uid: str, anchor: Snapshot, lifetime: int, audiences: tuple[str, ...]) -> Json:
    return {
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


def read_minted(answer: bytes, account_uid: str, anchor: Snapshot) -> Minted:
    granted = decode(answer, _TokenRequest)
    try:
        header, payload, _ = granted.status.token.split(".")
        key_id = decode(base64.urlsafe_b64decode(header + "=="), _Header).kid
        claims = decode(base64.urlsafe_b64decode(payload + "=="), _Claims)
    except ValueError:
        raise Unreachable(NO_OBJECT) from None
    if claims.subject.serviceaccount.uid != account_uid:
        # Before Kubernetes 1.34 the request's UID is ignored. The token dies with its undelivered anchor.
        raise ApiError(409, "Conflict", "the ServiceAccount was replaced while its token was requested")
    return Minted(
        granted.status.token,
        claims.jti or anchor.uid,  # Before Kubernetes 1.32 the claim can be switched off.
        claims.exp - claims.iat,
        granted.status.expiration_timestamp,
        granted.spec.audiences or (),
        key_id,
    )
