"""`tokenherd scanner`, under the chart's RBAC."""

import json

import pytest

from tests.support import holders
from tests.support.herd import Herd, tokenherd
from tests.support.kube import Kube, claims
from tests.support.tokens import Issuer
from tests.support.waiting import eventually
from tokenherd.model.tokens import LEGACY_INVALID
from tokenherd.sandbox import Sandbox
from tokenherd.sandbox.certificates import new_signing_key


def story(herd, ns):
    return sorted((e["data"]["owner"]["name"], e["what"], e["data"]["reason"]) for e in herd.audit(ns))


def test_it_tells_of_tokens_that_appear_die_and_near_their_end(kube, ns):
    for name in ("bot", "old"):
        kube.create("ServiceAccount", f"{ns}/{name}")
    token = kube.mint(f"{ns}/bot")
    argo = kube.create("Secret", f"{ns}/argo", **holders.argo_cluster(token))
    with Herd(kube) as herd:
        scanner = herd.start("scanner")
        found = herd.told(f"{ns}/argo", "token.discovered", tokenID=claims(token)["jti"], keys=["config"])
        assert found["owner"] == {
            "kind": "Secret",
            "namespace": ns,
            "name": "argo",
            "uid": argo["metadata"]["uid"],
        }
        assert (found["object"]["name"], found["state"]) == ("bot", "alive")

        kube.create("ConfigMap", f"{ns}/ci", data={"a": token})
        kube.create(
            "Secret", f"{ns}/short", **holders.secret(a=kube.mint(f"{ns}/old", expirationSeconds=600))
        )
        kube.create("Secret", f"{ns}/foreign", **holders.secret(a=Issuer().token(f"{ns}/bot")))
        legacy = holders.make_legacy_token(kube, f"{ns}/old", "legacy")
        herd.told(f"{ns}/legacy", "token.discovered")
        herd.told(f"{ns}/short", "token.expiring")
        assert scanner.metric("tokenherd_held_tokens_expiring") >= 1
        kube.delete("Secret", f"{ns}/short")
        dead = scanner.metric('tokenherd_held_tokens{state="dead"}')

        kube.delete("ServiceAccount", f"{ns}/bot")
        herd.told(f"{ns}/ci", "token.invalidated", tokenID=claims(token)["jti"])
        assert scanner.metric('tokenherd_held_tokens{state="dead"}') == dead + 1
        kube.patch("Secret", f"{ns}/legacy", {"metadata": {"labels": {LEGACY_INVALID: "2026-01-01"}}})
        herd.told(f"{ns}/legacy", "token.invalidated")
        kube.delete("ServiceAccount", f"{ns}/old")
        herd.told(f"{ns}/legacy", "token.invalidated", reason="ServiceAccountDeleted")

        assert story(herd, ns) == sorted(
            [
                *(
                    (name, "token.discovered", "TokenFound")
                    for name in ("argo", "ci", "foreign", "legacy", "short")
                ),
                *((name, "token.invalidated", "ServiceAccountDeleted") for name in ("argo", "ci", "legacy")),
                ("legacy", "token.invalidated", "LegacyTokenInvalidated"),
                ("short", "token.expiring", "ExpiresSoon"),
            ]
        )
        said = json.dumps(herd.audit()) + scanner.log.read_text()
        assert not [part for each in (token, legacy) for part in each.split(".") if part in said]
        listed = tokenherd("audit", "--owner", f"configmap/{ns}/ci", "-ojson", NATS_URL=herd.nats.url)
        assert len(listed.stdout.splitlines()) == 2
        assert (scanner.fetch("/readyz").status_code, scanner.stop()) == (200, 0)


@pytest.mark.slow
def test_a_restart_repeats_nothing_misses_nothing_and_keeps_the_ids(kube, ns):
    kube.create("ServiceAccount", f"{ns}/bot")
    kube.create("Secret", f"{ns}/flux", **holders.flux_kubeconfig(kube.mint(f"{ns}/bot")))
    with Herd(kube) as herd:
        herd.start("scanner").stop()
        kube.delete("ServiceAccount", f"{ns}/bot")
        kube.create("ServiceAccount", f"{ns}/bot")
        again = herd.start("scanner")
        # The stream would hide a repeat for two minutes, and the log does not.
        assert [line["event"] for line in again.said("token.")] == ["token.invalidated"]
        herd.told(f"{ns}/flux", "token.invalidated", reason="ServiceAccountReplaced")
        ids = [event["id"] for event in herd.audit(ns)]
    with Herd(kube) as with_empty_nats:
        with_empty_nats.start("scanner")
        assert [event["id"] for event in with_empty_nats.audit(ns)] == ids


@pytest.mark.slow
def test_of_a_managed_token_only_a_copy_is_its_business(kube, ns):
    with Herd(kube) as herd:
        herd.start("watcher", "reconciler", "scanner")
        token = herd.ready(f"{ns}/bot")
        kube.create("Secret", f"{ns}/bot", **holders.secret(token=token))
        herd.told(ns, "token.discovered")
        assert not herd.audit(f"{ns}/bot-token")
        environment = {"KUBECONFIG": kube.sandbox.kubeconfig, "NATS_URL": herd.nats.url}
        (scanned,) = json.loads(tokenherd("scan", "-n", ns, "-ojson", **environment).stdout)["tokens"]
        assert (scanned["managed"], scanned["state"]) == (True, "alive")
        assert tokenherd("history", "bot", "-n", ns, **environment).returncode == 0

        kube.kubectl(
            "apply", "-f", "-", stdin=tokenherd("adopt", "bot", "-n", ns, "--name=copy", **environment).stdout
        )
        herd.wait_for(f"{ns}/copy", "Delivered")
        kube.create("Secret", f"{ns}/later", **holders.secret(token=token))
        herd.told(f"{ns}/later", "token.discovered")
        assert [name for name, what, _ in story(herd, ns) if what == "token.discovered"] == ["bot", "later"]


@pytest.mark.slow
def test_it_rides_out_a_restart_of_the_api_server_and_sees_a_retired_key(tools):
    with Sandbox(tools, nats=False, controller_manager=False) as sandbox:
        kube = Kube(sandbox)
        kube.create("ServiceAccount", "default/bot")
        kube.create("Secret", "default/old", **holders.secret(token=kube.mint("default/bot")))
        with Herd(kube, KUBECONFIG=sandbox.kubeconfig) as herd:
            scanner = herd.start("scanner")
            (sandbox.folder / "signing.key").write_text(new_signing_key())
            sandbox.stop_apiserver()
            sandbox.start_apiserver()
            kube.create("Secret", "default/new", **holders.secret(token=kube.mint("default/bot")))

            herd.told("default/new", "token.discovered", state="alive")
            herd.told("default/old", "token.invalidated", reason="SigningKeyRetired")
            eventually(lambda: scanner.fetch("/readyz").ok, "readiness")
