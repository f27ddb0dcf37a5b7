"""What the real API server makes of a token, where the status could say otherwise."""

import base64
import json
import shutil
import sys
from datetime import datetime

import pytest
from aiohttp import web
from anyio.from_thread import start_blocking_portal

from tests.support.herd import Herd, install
from tests.support.kube import Kube, claims, condition, name_of
from tests.support.proxies import reverse_proxy
from tests.support.waiting import eventually
from tokenherd.kube.errors import ApiError
from tokenherd.kube.tokens.requests import read_minted
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import Ref
from tokenherd.model.tokens import LEGACY_INVALID, LEGACY_TYPE
from tokenherd.sandbox import Child, Sandbox, configuration

AN_HOUR_FAST = """
import runpy, time
real = time.time
time.time = lambda: real() + 3600
runpy.run_module("tokenherd", run_name="__main__")
"""


def revoke(kube, where):
    kube.patch("ManagedToken", where, {"metadata": {"annotations": {"tokenherd.io/revoke": "1"}}})


def test_a_token_for_another_uid_is_refused_though_the_server_minted_it(kube, ns):
    """A server before 1.34 answers a request that has a UID as if it had none."""
    uid = kube.create("ServiceAccount", f"{ns}/app")["metadata"]["uid"]
    answer = kube.call("POST", kube.path_of("ServiceAccount", f"{ns}/app") + "/token", json={"spec": {}})
    anchor = Snapshot(Ref("local", "Secret", ns, "anchor"), "uid", "1")

    assert read_minted(json.dumps(answer).encode(), uid, anchor).token == answer["status"]["token"]
    with pytest.raises(ApiError, match="409"):
        read_minted(json.dumps(answer).encode(), "an earlier one", anchor)


def test_argocd_rewriting_the_data_and_an_invalid_legacy_token(own_herd, kube, ns):
    herd = own_herd
    herd.start()
    token = herd.ready(f"{ns}/argo", secret={"format": "argocd"})
    before = kube.secret(f"{ns}/argo-token")
    dropped = dict.fromkeys(before.keys() - {"name", "server", "config"})
    kube.patch("Secret", f"{ns}/argo-token", {"data": dropped | {"shard": base64.b64encode(b"1").decode()}})
    eventually(lambda: kube.secret(f"{ns}/argo-token") == before | {"shard": "1"}, "the other keys")
    assert herd.token(f"{ns}/argo") == token

    kube.create("ServiceAccount", f"{ns}/app", secrets=[{"name": "old"}])
    metadata = {
        "annotations": {"kubernetes.io/service-account.name": "app"},
        "labels": {LEGACY_INVALID: "2026-01-01"},
    }
    kube.create("Secret", f"{ns}/old", metadata, type=LEGACY_TYPE)
    invalid = eventually(lambda: kube.secret(f"{ns}/old").get("token"), "the legacy token")
    assert not kube.accepts(invalid)
    assert kube.accepts(herd.ready(f"{ns}/app", token={"legacy": True}))
    assert LEGACY_INVALID in condition(kube.get("ManagedToken", f"{ns}/app"))["message"]


def test_with_a_fast_clock_renewal_still_comes_before_expiry(kube, ns):
    with Herd(kube, program=[sys.executable, "-c", AN_HOUR_FAST]) as herd:
        herd.start()
        token = herd.ready(f"{ns}/app", token={"lifetime": "10m"})
        herd.settle()

        status = kube.get("ManagedToken", f"{ns}/app")["status"]
        assert 100 < claims(token)["exp"] - datetime.fromisoformat(status["renewAt"]).timestamp() < 200
        assert status["tokenID"] == claims(token)["jti"]


def test_a_proxy_that_refuses_our_tokens_is_noticed_once(own_herd, kube, ns):
    herd, refused = own_herd, []

    async def authenticate(request, forward):
        if claims(request.headers["Authorization"])["kubernetes.io"]["namespace"] == "tokenherd":
            return await forward()
        refused.append(request.headers["Authorization"])
        return web.Response(status=401)

    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(reverse_proxy(kube.sandbox)) as proxy,
    ):
        proxy.script = [authenticate] * 10_000
        herd.start("watcher")
        herd.start("reconciler", KUBECONFIG=herd.kubeconfig("reconciler", proxy.url, proxy.ca_pem))
        for name in "abc":
            herd.declare(f"{ns}/{name}")
        for name in "abc":
            assert (
                "secret.server" in condition(herd.wait_for(f"{ns}/{name}", "ServerRefusesToken"))["message"]
            )
        assert len(set(refused)) == 1

        herd.edit(f"{ns}/a", secret={"server": kube.sandbox.server, "caBundle": kube.sandbox.ca_pem})
        assert kube.accepts(herd.token(f"{ns}/a"))
        herd.stop()


@pytest.mark.slow
def test_a_revocation_is_handled_only_once_a_finalizer_has_stopped_mattering(own_herd, kube, ns):
    herd = own_herd
    herd.start()
    first = herd.ready(f"{ns}/app")
    anchor = name_of(kube.anchors(ns)[claims(first)["jti"]])
    kube.patch("Secret", anchor, {"metadata": {"finalizers": ["example.com/hold"]}})

    def works():
        spec = {"token": first, "audiences": [*claims(first)["aud"], str(datetime.now().astimezone())]}
        review = kube.call("POST", "/apis/authentication.k8s.io/v1/tokenreviews", json={"spec": spec})
        return review["status"].get("authenticated", False)

    def is_handled():
        return "handled" in kube.get("ManagedToken", f"{ns}/app")["status"]

    revoke(kube, f"{ns}/app")
    herd.told(f"{ns}/app", "token.revoked")
    herd.settle()
    assert works() and not is_handled()
    eventually(is_handled, "the request to be handled", timeout=90)
    assert not works()
    kube.patch("Secret", anchor, {"metadata": {"finalizers": None}})


@pytest.mark.slow
def test_a_token_that_a_restore_of_etcd_revives_is_reported(tools):
    with Sandbox(tools, nats=False, controller_manager=False) as sandbox:
        kube, data, backup = Kube(sandbox), sandbox.folder / "etcd", sandbox.folder / "backup"
        install(kube)

        def copy_while_stopped(source, target):
            herd.stop()
            sandbox.stop_apiserver()
            sandbox.processes["etcd"].stop()
            shutil.rmtree(target, ignore_errors=True)
            shutil.copytree(source, target)
            command = [tools.bin / "etcd", *configuration.ETCD_FLAGS]
            sandbox.processes["etcd"] = Child(
                command, log=sandbox.folder / "etcd.log", env={}, cwd=sandbox.folder
            )
            sandbox.start_apiserver()
            herd.start()

        with Herd(kube) as herd:
            herd.start()
            app = f"{kube.namespace()}/app"
            first = herd.ready(app)
            copy_while_stopped(data, backup)
            revoke(kube, app)
            herd.token(app, other_than=first)
            herd.settle()
            assert not kube.accepts(first)

            copy_while_stopped(backup, data)

            assert kube.accepts(first)
            assert claims(first)["jti"] in condition(herd.wait_for(app, "TokenRevived"))["message"]
            herd.told(app, "reconcile.failed", reason="TokenRevived")
            revoke(kube, app)
            herd.token(app, other_than=first)
            assert not kube.accepts(first)
            assert herd.story(app).count(("token.revoked", "RevocationRequested")) == 2
