"""Reads a token's claims. Nothing here verifies them."""

import base64
from typing import Annotated

import msgspec
from msgspec import Meta, Struct, field

from tokenherd.model.refs import Ref

_LEGACY = "kubernetes.io/serviceaccount/"

_Seconds = Annotated[float, Meta(ge=0, le=253402300799)]  # Up to the year 9999.


class Named(Struct, frozen=True):
    kind: str
    namespace: str
    name: str
    uid: str = ""  # Empty for a legacy token's Secret, which is known by name only.

    def on(self, cluster: str) -> Ref:
        return Ref(cluster, self.kind, self.namespace, self.name)

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"


class Claims(Struct, frozen=True):
    key_id: str = ""
    issuer: str = ""
    token_id: str = ""
    audiences: tuple[str, ...] = ()
    not_before: float | None = None
    expires: float | None = None
    account: Named | None = None  # None: not a ServiceAccount's token.
    bound_to: Named | None = None
    legacy: bool = False


class PublicKey(Struct, frozen=True):
    """A JSON Web Key: `n` and `e` for RSA, the others for an elliptic curve."""

    kid: str = ""
    n: str = ""
    e: str = ""
    crv: str = ""
    x: str = ""
    y: str = ""


class _Header(Struct):
    kid: str = ""


class _Object(Struct):
    name: str
    uid: str = ""


class _Kubernetes(Struct):
    namespace: str
    serviceaccount: _Object
    pod: _Object | None = None
    secret: _Object | None = None
    node: _Object | None = None


class _Payload(Struct):
    iss: str = ""
    jti: str = ""
    aud: str | tuple[str, ...] = ()
    nbf: _Seconds | None = None
    exp: _Seconds | None = None
    kubernetes: _Kubernetes | None = field(default=None, name="kubernetes.io")
    legacy_namespace: str = field(default="", name=_LEGACY + "namespace")
    legacy_name: str = field(default="", name=_LEGACY + "service-account.name")
    legacy_uid: str = field(default="", name=_LEGACY + "service-account.uid")
    legacy_secret: str = field(default="", name=_LEGACY + "secret.name")


def read_claims(token: str) -> Claims | None:
    """None for a token that is no JWT, such as a static or a bootstrap token."""
    try:
        head, body, _ = token.split(".")
        header = msgspec.json.decode(base64.urlsafe_b64decode(head + "=="), type=_Header)
        payload = msgspec.json.decode(base64.urlsafe_b64decode(body + "=="), type=_Payload)
    except (ValueError, RecursionError):
        return None
    audiences = (payload.aud,) if isinstance(payload.aud, str) else payload.aud
    account, bound_to = _objects(payload)
    return Claims(
        header.kid,
        payload.iss,
        payload.jti,
        audiences,
        payload.nbf,
        payload.exp,
        account,
        bound_to,
        legacy=bool(payload.legacy_name),
    )


def _objects(payload: _Payload) -> tuple[Named | None, Named | None]:
    if payload.legacy_name:
        namespace = payload.legacy_namespace
        account = Named("ServiceAccount", namespace, payload.legacy_name, payload.legacy_uid)
        return account, Named("Secret", namespace, payload.legacy_secret)
    if not (claim := payload.kubernetes):
        return None, None
    # A pod's token names its node too, but does not depend on it.
    candidates = (
        ("Pod", claim.namespace, claim.pod),
        ("Secret", claim.namespace, claim.secret),
        ("Node", "", claim.node),
    )
    bound_to = next((Named(kind, within, it.name, it.uid) for kind, within, it in candidates if it), None)
    account = Named("ServiceAccount", claim.namespace, claim.serviceaccount.name, claim.serviceaccount.uid)
    return account, bound_to
