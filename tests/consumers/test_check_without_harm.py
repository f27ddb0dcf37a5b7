"""`check` on a kubeconfig that no client could use, and on a legacy token that must stay idle."""

import pytest

from tests.consumers.test_check import encoded
from tests.support.herd import kubeconfig_text
from tests.support.waiting import eventually
from tokenherd.cli.check import evidence
from tokenherd.diagnose.validity import LAST_USED
from tokenherd.model.tokens import LEGACY_INVALID
from tokenherd.sandbox import ReservedPort
from tokenherd.sandbox.certificates import Authority


@pytest.fixture
def legacy(kube, ns):
    kube.create("ServiceAccount", f"{ns}/bot")
    metadata = {"annotations": {"kubernetes.io/service-account.name": "bot"}}
    kube.create("Secret", f"{ns}/old", metadata, type="kubernetes.io/service-account-token")
    return eventually(lambda: kube.secret(f"{ns}/old").get("token"), "a legacy token")


def last_used(kube, ns):
    return kube.get("Secret", f"{ns}/old")["metadata"].get("labels", {}).get(LAST_USED)


def test_a_kubeconfig_with_a_ca_that_the_server_no_longer_has(kube, ns, tokenherd, tmp_path):
    kube.create("ServiceAccount", f"{ns}/bot")
    stale = tmp_path / "stale"
    stale.write_text(kubeconfig_text(kube.sandbox.server, Authority().pem, kube.mint(f"{ns}/bot")))
    assert "unknown authority" in kube.kubectl("auth", "whoami", kubeconfig=stale, check=False).stderr

    results = [
        tokenherd("check", stale, "-ojson", KUBECONFIG=mine)
        for mine in (kube.sandbox.kubeconfig, None, stale)
    ]

    assert {(each.status, each.json["reason"]) for each in results} == {(1, "ServerNotTrusted")}
    assert [each.json.get("notes") for each in results] == [["The token itself is good."], None, None]


def test_the_ca_for_an_address_that_only_pods_reach(kube, ns, tokenherd, monkeypatch):
    kube.create("ServiceAccount", f"{ns}/bot")
    eventually(lambda: kube.get("ConfigMap", f"{ns}/kube-root-ca.crt"), "the published CA")
    with ReservedPort() as port:
        monkeypatch.setattr(evidence, "IN_CLUSTER_SERVER", server := f"https://127.0.0.1:{port}")

        def reason(ca):
            return tokenherd(
                "check", "-ojson", stdin=kubeconfig_text(server, ca, kube.mint(f"{ns}/bot"))
            ).json["reason"]

        assert (reason(kube.sandbox.ca_pem), reason(Authority().pem)) == ("Accepted", "ServerNotTrusted")


def test_a_legacy_token_is_judged_without_being_used(kube, ns, legacy, tokenherd):
    def reason(text=legacy):
        return tokenherd("check", "-ojson", stdin=text).json["reason"]

    config = kubeconfig_text(kube.sandbox.server, kube.sandbox.ca_pem, legacy)
    assert (reason(), reason(config), reason(legacy[:-4])) == ("Accepted", "Accepted", "BoundObjectReplaced")
    assert "never seen in use" in tokenherd("check", f"secret/{ns}/old").out
    kube.patch("Secret", f"{ns}/old", {"metadata": {"labels": {LEGACY_INVALID: "2026-01-01"}}})
    assert reason() == "MarkedInvalid"
    assert last_used(kube, ns) is None

    assert tokenherd("check", "--present", stdin=legacy).status == 1
    assert eventually(lambda: last_used(kube, ns), "the mark of use")


def test_without_the_right_to_judge_it_a_legacy_token_is_tried_only_on_request(
    kube, ns, legacy, tokenherd, tmp_path
):
    mine, config = tmp_path / "mine", kubeconfig_text(kube.sandbox.server, kube.sandbox.ca_pem, legacy)
    mine.write_text(kubeconfig_text(kube.sandbox.server, kube.sandbox.ca_pem, kube.mint(f"{ns}/bot")))

    for home in (mine, None):
        refused = tokenherd("check", stdin=config, KUBECONFIG=home)
        assert refused.status == 2 and "--present" in refused.err
    assert last_used(kube, ns) is None
    assert tokenherd("check", "--present", stdin=config, KUBECONFIG=None).status == 0


def test_a_managed_token_is_named_as_in_kubectl(herd, kube, ns, tokenherd):
    herd.ready(f"{ns}/deployer")
    kube.create("Secret", f"{ns}/deployer", data=encoded(token="another"))

    assert tokenherd("check", "mtok/deployer", "-n", ns).status == 0
    assert tokenherd("check", f"{ns}/deployer-token").status == 0
    assert tokenherd("check", "secret/deployer", "-n", ns).status == 1
    assert tokenherd("kubeconfig", f"{ns}/deployer").status == 0
    assert (
        tokenherd("rotate", f"{ns}/deployer").status
        == tokenherd("rotate", "mtok/deployer", "-n", ns).status
        == 0
    )
