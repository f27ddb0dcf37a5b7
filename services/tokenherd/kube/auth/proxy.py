"""Which proxy leads to a server, by kubectl's rules.

aiohttp's own look-up runs in a thread on each request, and knows no address ranges in NO_PROXY.
"""

import os
from contextlib import suppress
from ipaddress import ip_address, ip_network

from yarl import URL

from tokenherd.model.errors import TokenherdError


def parse_url(text: str, default_scheme: str) -> URL | None:
    """None unless it has a host that could be looked up."""
    try:
        url = URL(text if "://" in text else f"{default_scheme}://{text}")
        # yarl decodes a host only when asked for it, and a look-up encodes it again. Either can fail.
        return url if url.host and (url.raw_host or "").encode("idna") else None
    except ValueError:
        return None


def parse_proxy(text: str, what: str) -> URL:
    """Errors do not quote `text`, which can hold a password."""
    if not (url := parse_url(text, "http")):
        raise TokenherdError(f"{what} is not a URL")
    if url.scheme not in ("http", "https"):
        raise TokenherdError(f"{what} is a {url.scheme} proxy; only http and https proxies are supported")
    return url


def proxy_from_environment(server: URL) -> URL | None:
    name = f"{server.scheme.upper()}_PROXY"
    proxy = _variable(name)
    if not proxy or _is_exempt(server, _variable("NO_PROXY")):
        return None
    return parse_proxy(proxy, name)


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _is_exempt(server: URL, no_proxy: str) -> bool:
    host = server.host or ""
    entries = ["127.0.0.0/8", "::1", *(entry.strip() for entry in no_proxy.lower().split(","))]
    return host == "localhost" or any(_matches(entry, host, server.port) for entry in entries if entry)


def _matches(entry: str, host: str, port: int | None) -> bool:
    if entry == "*":
        return True
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    name = entry.removesuffix(f":{port}").strip("[]").removeprefix("*")
    return host == name or host.endswith(name if name.startswith(".") else f".{name}")
