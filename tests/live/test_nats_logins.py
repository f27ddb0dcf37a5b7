"""Each way to log in to your own NATS, as the chart sets it up, against a real server."""

import base64
import json
import secrets
from urllib.parse import quote

import nkeys
import pytest

from tests.support.chart import render
from tests.support.containers import Containers, Pods, secret, tls_files
from tests.support.herd import tokenherd
from tokenherd.embedded_nats.server import server_id_at

PASSWORD = "hunter2 @/,:$%41'"
TLS = tls_files()
SERVER_TLS = {
    "cert_file": "/etc/tls/tls.crt",
    "key_file": "/etc/tls/tls.key",
    "ca_file": "/etc/tls/ca.crt",
    "verify": True,
}
BY_PASSWORD = {"authorization": {"user": "ada", "password": PASSWORD}}


def new_key(role):
    return nkeys.from_seed(nkeys.encode_seed(secrets.token_bytes(32), role))


def jwt(signer, subject, kind, **claims):
    def encoded(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    names = {"iss": signer.public_key.decode(), "sub": subject.public_key.decode(), "name": kind, "iat": 1}
    parts = ({"typ": "JWT", "alg": "ed25519-nkey"}, names | {"nats": {"type": kind, "version": 2, **claims}})
    signed = b".".join(encoded(json.dumps(part).encode()) for part in parts)
    return (signed + b"." + encoded(signer.sign(signed))).decode()


def operator_mode():
    """A server's configuration, and a credentials file that it accepts."""
    operator, user = new_key(nkeys.PREFIX_BYTE_OPERATOR), new_key(nkeys.PREFIX_BYTE_USER)
    system, account = new_key(nkeys.PREFIX_BYTE_ACCOUNT), new_key(nkeys.PREFIX_BYTE_ACCOUNT)
    unlimited = dict.fromkeys(("subs", "data", "payload"), -1)
    limits = unlimited | dict.fromkeys(("conn", "mem_storage", "disk_storage", "streams", "consumer"), -1)
    config = {
        "operator": jwt(operator, operator, "operator"),
        "system_account": system.public_key.decode(),
        "resolver": "MEMORY",
        "resolver_preload": {
            system.public_key.decode(): jwt(operator, system, "account"),
            account.public_key.decode(): jwt(operator, account, "account", limits=limits),
        },
    }
    blocks = {"NATS USER JWT": jwt(account, user, "user", **unlimited), "USER NKEY SEED": user.seed.decode()}
    return config, "".join(f"-----BEGIN {k}-----\n{v}\n------END {k}------\n\n" for k, v in blocks.items())


OPERATOR, CREDENTIALS = operator_mode()
SECRETS = [
    secret("login", {"username": "ada", "password": PASSWORD}),
    secret("creds", {"user.creds": CREDENTIALS}),
    secret("tls", TLS),
]


def serve(containers, config):
    port = containers.port()
    whole = json.dumps(
        {"listen": f"127.0.0.1:{port}", "jetstream": {"store_dir": "/data"}, **config}, indent=1
    )
    files = {"/etc/nats/nats.conf": whole} | {f"/etc/tls/{name}": text for name, text in TLS.items()}
    server = containers.run("nats", ["nats-server", "--config", "/etc/nats/nats.conf"], {}, files, {})
    server.wait_until(lambda: server_id_at(port))
    return f"nats://127.0.0.1:{port}"


@pytest.mark.parametrize(
    ("config", "values", "settings"),
    [
        (BY_PASSWORD, {"passwordSecret": "login"}, {"NATS_USER": "ada", "NATS_PASSWORD": PASSWORD}),
        (OPERATOR, {"credentialsSecret": "creds"}, {"NATS_CREDS": "user.creds"}),
        (
            {"tls": SERVER_TLS},
            {"caSecret": "tls", "clientCertificateSecret": "tls"},
            {"NATS_CA": "ca.crt", "NATS_CERT": "tls.crt", "NATS_KEY": "tls.key"},
        ),
    ],
    ids=["password", "credentials", "certificate"],
)
@pytest.mark.slow
def test_a_service_and_a_command_log_in(own_herd, tmp_path, monkeypatch, config, values, settings):
    for name, text in (TLS | {"user.creds": CREDENTIALS}).items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    with Pods([]) as pods:
        url = serve(pods, config)
        chart = render(nats={"enabled": False}, externalNats={"url": url, **values}, logLevel="debug")
        pods.manifests = chart + SECRETS
        pods.start("reconciler", own_herd.kubeconfig("reconciler")).wait_to_say("reconciling")

        assert tokenherd("audit", "-A", NATS_URL=url, **settings).returncode == 0
        without = tokenherd("audit", "-A", NATS_URL=url, NATS_CA=settings.get("NATS_CA", ""))
        assert without.returncode == 2 and "cannot read from NATS" in without.stderr
        assert without.stderr.count("\n") == 1
        assert not [text for text in ("hunter2", CREDENTIALS.split("\n")[5]) if text in pods.logs()]


def test_a_login_in_the_url_is_decoded_and_tls_is_never_dropped(tmp_path):
    (tmp_path / "ca.crt").write_text(TLS["ca.crt"])
    with Containers() as containers:
        url = serve(containers, BY_PASSWORD).replace("//", f"//ada:{quote(PASSWORD, safe='')}@")

        logged_in = tokenherd("audit", "-A", NATS_URL=url, NATS_USER="other", NATS_PASSWORD="other")
        assert "it has no stream" in logged_in.stderr and "hunter2" not in logged_in.stderr
        assert (
            "secure connection" in tokenherd("audit", "-A", NATS_URL=url, NATS_CA=tmp_path / "ca.crt").stderr
        )
