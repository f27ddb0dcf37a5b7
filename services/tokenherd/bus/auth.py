"""How a client proves itself to NATS, and trusts it. The settings are those of the `nats` command.

They are read for each connection, so a file that was replaced is used with no restart.
"""

import base64
import os
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from tokenherd.model.errors import TokenherdError

_JWT = re.compile(rb"BEGIN NATS USER JWT-+\s+([\w.=-]+)\s+-+END")
_SEED = re.compile(rb"BEGIN USER NKEY SEED-+\s+(SUA[A-Z2-7]{55})\s+-+END")


class Tunnel(NamedTuple):
    """The server behind a forwarded port, whose certificate does not name that port's address."""

    tls_host: str = ""  # Empty if it has no TLS.
    ca_pem: str = ""  # Empty: NATS_CA.


_tunnel: ContextVar[Tunnel | None] = ContextVar("tunnel", default=None)


@contextmanager
def tunnelled(tunnel: Tunnel) -> Iterator[None]:
    """For the connections that are made inside the block."""
    before = _tunnel.set(tunnel)
    try:
        yield
    finally:
        _tunnel.reset(before)


def connect_options(server: str) -> dict[str, Any]:
    """Arguments for nats-py's `connect`. A login in the server's URL comes before those of the settings."""
    return (_login_in(server) or _login_from_settings()) | (
        _tls() if (tunnel := _tunnel.get()) is None else _tls_through(tunnel)
    )


def _tls_through(tunnel: Tunnel) -> dict[str, Any]:
    return _tls(tunnel.ca_pem) | {"tls_hostname": tunnel.tls_host} if tunnel.tls_host else {}


def _login_in(server: str) -> dict[str, Any]:
    parts = urlsplit(server)
    if parts.password is not None:
        return {"user": unquote(parts.username or ""), "password": unquote(parts.password)}
    return {"token": unquote(parts.username)} if parts.username else {}


def _login_from_settings() -> dict[str, Any]:
    user, password = _both("NATS_USER", "NATS_PASSWORD")
    if path := os.environ.get("NATS_CREDS"):
        if user:
            raise TokenherdError("NATS_CREDS and NATS_USER are two logins: set only one")
        return _signing_with(path)
    return {"user": user, "password": password} if user else {}


def _signing_with(path: str) -> dict[str, Any]:
    """nats-py can read such a file itself, but never returns from one that holds no JWT."""
    import nkeys  # type: ignore[import-untyped]

    try:
        content = Path(path).read_bytes()
    except OSError as error:
        # The value is not quoted: a common mistake is to set it to the file's content.
        raise TokenherdError(f"the file that NATS_CREDS names cannot be read: {error.strerror}") from None
    jwt, seed = _JWT.search(content), _SEED.search(content)
    if not (jwt and seed):
        raise TokenherdError(f"NATS_CREDS: {path} does not hold a user's JWT and seed, as nsc writes them")
    keys = nkeys.from_seed(bytearray(seed[1]))
    return {
        "user_jwt_cb": lambda: jwt[1],
        "signature_cb": lambda nonce: base64.b64encode(keys.sign(nonce.encode())),
    }


def _tls(ca_pem: str = "") -> dict[str, Any]:
    """With any of these set, a server that offers no TLS is refused before a password is sent."""
    authority, (certificate, key) = os.environ.get("NATS_CA"), _both("NATS_CERT", "NATS_KEY")
    if not (authority or certificate or ca_pem):
        return {}
    try:
        context = ssl.create_default_context(cafile=authority or None, cadata=ca_pem or None)
    except OSError as error:
        what = "NATS's ca.crt must hold" if ca_pem else "NATS_CA must name a file of"
        raise TokenherdError(f"{what} PEM certificates: {error.strerror}") from None
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # From Python 3.13 it refuses CAs that Go accepts.
    if certificate:
        try:
            context.load_cert_chain(certificate, key, password="")  # Or OpenSSL may ask at the terminal.
        except OSError as error:
            raise TokenherdError(
                f"NATS_CERT and NATS_KEY must name a certificate and its unencrypted key: {error.strerror}"
            ) from None
    return {"tls": context}


def _both(first: str, second: str) -> tuple[str, str]:
    values = os.environ.get(first, ""), os.environ.get(second, "")
    if any(values) and not all(values):
        raise TokenherdError(f"{first} and {second} go together: set both")
    return values
