"""The TLS of the servers that an API server calls."""

import ssl
from contextlib import asynccontextmanager

import aiohttp
import anyio
import pytest
from aiohttp import web

from tokenherd.cli.services.process import new_event_loop
from tokenherd.embedded_nats.ports import LOOPBACK, ReservedPort
from tokenherd.kube.auth import reloading_file
from tokenherd.kube.auth.server_tls import server_context
from tokenherd.kube.auth.tls import client_context, parse_key_pair
from tokenherd.model.errors import TokenherdError
from tokenherd.sandbox.certificates import Authority
from tokenherd.telemetry.http_server import serving


def write_pair(folder, authority):
    paths = folder / "tls.crt", folder / "tls.key"
    for path, text in zip(paths, authority.issue_for_server(), strict=True):
        path.write_text(text)
    return paths


@asynccontextmanager
async def server(tls):
    async def connects(authority, key_pair=b""):
        trust = client_context(authority.pem, key_pair=key_pair)
        try:
            async with aiohttp.ClientSession() as client, client.get(f"https://{LOOPBACK}:{port}", ssl=trust):
                return True
        except (aiohttp.ClientError, ssl.SSLError):
            return False

    with ReservedPort() as port:
        async with serving(web.Application(), LOOPBACK, port, tls):
            yield connects


def run(story):
    anyio.run(story, backend_options={"loop_factory": new_event_loop})


def test_a_renewed_certificate_is_served_and_half_a_renewal_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(reloading_file, "REREAD_SECONDS", 0)
    old, new = Authority(), Authority()
    certificate, key = write_pair(tmp_path, old)

    async def story():
        async with server(server_context(certificate, key)) as connects:
            assert await connects(old)
            key.write_text(new.issue_for_server()[1])
            assert await connects(old)
            write_pair(tmp_path, new)
            assert (await connects(old), await connects(new)) == (False, True)

    run(story)


def test_with_a_client_ca_only_its_clients_connect(tmp_path):
    own, clients = Authority(), Authority()
    (tmp_path / "ca.crt").write_text(clients.pem)

    def login(authority):
        return parse_key_pair(*(part.encode() for part in authority.issue_for_client("caller", [])))

    async def story():
        async with server(server_context(*write_pair(tmp_path, own), tmp_path / "ca.crt")) as connects:
            assert await connects(own, login(clients))
            assert not await connects(own, login(own))
            assert not await connects(own)

    run(story)


def test_a_key_of_another_certificate_is_named_at_the_start(tmp_path):
    certificate, key = write_pair(tmp_path, Authority())
    key.write_text(Authority().issue_for_server()[1])
    with pytest.raises(
        TokenherdError, match=r"certificate in \S+tls.crt and \S+tls.key does not match its key"
    ):
        server_context(certificate, key)
