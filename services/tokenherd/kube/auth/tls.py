"""TLS settings that accept what kubectl accepts."""

import os
import re
import ssl
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")


def parse_ca(content: bytes) -> str:
    """Only the certificates: the result goes into Secrets, and a CA file can also hold its key."""
    blocks = _CERTIFICATE.findall(content)
    if not blocks:
        raise ValueError("holds no PEM certificate")
    pems = ("".join(f"{line.strip().decode()}\n" for line in block.splitlines()) for block in blocks)
    # Go skips a damaged certificate, and trusts the rest.
    if not (pem := "".join(filter(_is_certificate, pems))):
        raise ValueError("holds a damaged certificate")
    return pem


def _is_certificate(pem: str) -> bool:
    try:
        client_context(pem)
    except ssl.SSLError:
        return False
    return True


def parse_key_pair(certificate: bytes, key: bytes) -> bytes:
    """A client certificate and its key as one PEM text."""
    pair = b"\n".join([*_CERTIFICATE.findall(certificate), key])
    if b"ENCRYPTED" in key:
        raise ValueError("has a key that needs a passphrase")
    try:
        client_context(insecure=True, key_pair=pair)
    except ssl.SSLError as error:
        mismatch = error.reason in ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED")
        problem = "does not match its key" if mismatch else "is not a usable PEM certificate and key"
        raise ValueError(problem) from None
    return pair


def client_context(ca_pem: str = "", *, insecure: bool = False, key_pair: bytes = b"") -> ssl.SSLContext:
    # Not create_default_context: from Python 3.13 it is strict, and refuses the CAs of many older clusters.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # Go trusts each certificate of a bundle by itself, an intermediate without its root too.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif ca_pem:
        context.load_verify_locations(cadata=ca_pem)
    else:
        context.load_default_certs()
    if key_pair:
        with private_file(key_pair) as path:
            context.load_cert_chain(path, password="")  # With no password, OpenSSL may ask at the terminal.
    return context


@contextmanager
def private_file(content: bytes) -> Iterator[str]:
    """A path to `content`, for calls that take nothing else. On Linux it never reaches a disk."""
    if sys.platform == "linux" and hasattr(os, "memfd_create"):
        with os.fdopen(os.memfd_create("tokenherd"), "wb") as file:
            file.write(content)
            file.flush()
            yield f"/proc/self/fd/{file.fileno()}"
    else:
        with tempfile.TemporaryDirectory() as private_folder:
            path = Path(private_folder, "pem")
            path.write_bytes(content)
            yield str(path)
