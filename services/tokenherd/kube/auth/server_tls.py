"""TLS for the servers that an API server calls. Their certificates are renewed while they run."""

import ssl
from functools import lru_cache
from pathlib import Path

from tokenherd.kube.auth.reloading_file import ReloadingFile
from tokenherd.kube.auth.tls import parse_ca, parse_key_pair, private_file


def server_context(certificate: Path, key: Path, client_ca: Path | None = None) -> ssl.SSLContext:
    """Each new connection gets what the files hold now. With `client_ca`, callers need a certificate."""
    authority = ReloadingFile("the client CA", parse_ca, client_ca) if client_ca else None
    pair = ReloadingFile("the server's certificate", parse_key_pair, certificate, key)

    @lru_cache(maxsize=1)
    def context_for(key_pair: bytes, ca_pem: str | None) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with private_file(key_pair) as path:
            context.load_cert_chain(path, password="")
        if ca_pem:
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_verify_locations(cadata=ca_pem)
        return context

    def current() -> ssl.SSLContext:
        return context_for(pair.current(), authority.current() if authority else None)

    def use_current(connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        connection.context = current()

    listener = current()
    listener.sni_callback = use_current  # OpenSSL calls it in every handshake, also in one with no name.
    return listener
