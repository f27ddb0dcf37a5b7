"""All that it takes to talk to one API server."""

from typing import Protocol

from msgspec.structs import replace
from yarl import URL

from tokenherd.kube.kubeconfig_format import Opaque
from tokenherd.kube.material import Material


class Credential(Opaque, frozen=True):
    authorization: str = ""  # The value of the header.
    key_pair: bytes = b""  # A client certificate and its key, as PEM.
    expires_at: float | None = None  # Unix time. None: good until the server refuses it.


class Issuer(Protocol):
    """Makes credentials on demand, and may be slow."""

    description: str

    async def issue(self, refused: Credential | None) -> Credential:
        """`refused` is the credential that just got a 401. Raises TokenherdError."""


class Access(Opaque, frozen=True):
    server: URL
    namespace: str = "default"
    in_cluster: bool = False
    ca: Material[str] | None = None  # None: the system's trust store.
    tls_server_name: str = ""
    insecure: bool = False
    proxy: URL | None = None  # The kubeconfig's own; the environment's is looked up by the transport.
    headers: tuple[tuple[str, str], ...] = ()
    authorization: Material[str] | None = None
    key_pair: Material[bytes] | None = None
    issuer: Issuer | None = None

    def with_token(self, token: bytes | None) -> "Access":
        """With no other credential. As in kubectl, a server without TLS gets none at all."""
        bearer = None if token is None else Material("the token", parse_bearer, token)
        secure = self.server.scheme == "https"
        return replace(self, authorization=bearer if secure else None, key_pair=None, issuer=None)


def parse_bearer(content: bytes) -> str:
    """The Authorization header for a token."""
    token = content.decode("utf-8-sig", errors="replace").strip()
    if not token:
        raise ValueError("is empty")
    if not (token.isascii() and token.isprintable()):
        raise ValueError("is not one line of ASCII text")
    return f"Bearer {token}"
