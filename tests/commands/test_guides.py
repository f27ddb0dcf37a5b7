"""The commands of the guides by task. A script that keeps its input stands in for gh, glab and vault."""

import json
import shutil

import pytest
import yaml

from tests.commands.conftest import HUB
from tests.support.guard import allow
from tests.support.guides import Guide
from tests.support.kube import claims
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


def token_in(kubeconfig):
    return yaml.safe_load(kubeconfig)["users"][0]["user"]["token"]


def test_a_token_for_outside_ci(herd, kube, tokenherd, tmp_path):
    names = {name: kube.namespace() for name in ("dev", "staging", "prod")}
    ci = f"{names['dev']}-ci"
    replace = names | {"ci": ci, "https://k8s.example.com": kube.sandbox.server}
    programs = {name: f"cat > {name}.new; mv {name}.new {name}" for name in ("gh", "glab", "vault")}

    with Guide("ci.md", kube, tmp_path, replace=replace, programs=programs) as guide:
        guide.run("Create the deployer")
        assert guide.run("Try it").stdout == "yes\n"
        for system in ("GitHub", "GitLab", "Vault"):
            guide.run(f"Copy it to {system}")
        first = (tmp_path / "vault").read_text()
        assert first == token_in((tmp_path / "gh").read_text()) == token_in((tmp_path / "glab").read_text())
        assert [
            kube.allows(first, "patch", "deployments", each, "apps") for each in (*names.values(), ci)
        ] == [True, True, True, False]

        guide.start("Keep the copy fresh")
        tokenherd("revoke", "deployer", "-n", ci)
        second = herd.token(f"{ci}/deployer", other_than=first)
        eventually(lambda: token_in((tmp_path / "gh").read_text()) == second, "a fresh copy")
        assert guide.run("Give sync an account").stdout.split()[-1] == str(len(second))


def test_a_cluster_for_argo_cd_or_flux(herd, kube, tmp_path):
    """One API server is both the hub and the other cluster."""
    replace = {"shop": kube.namespace()}
    for name in ("argocd", "flux-system"):
        kube.create("Namespace", name)
    shutil.copy(kube.sandbox.kubeconfig, tmp_path / "edge.yaml")

    with Guide("gitops.md", kube, tmp_path, replace=replace, **HUB) as guide:
        guide.run("Register the cluster")
        assert "works" in guide.run("For Argo CD").stdout and "works" in guide.run("For Flux").stdout
        assert guide.run("See how the tokens are doing").stdout.count("Ready") == 2

    argo, flux = kube.secret("argocd/edge-token"), token_in(kube.secret("flux-system/edge-token")["value"])
    assert argo["name"] == "edge" and kube.allows(
        json.loads(argo["config"])["bearerToken"], "create", "namespaces"
    )
    assert kube.allows(flux, "create", "pods", replace["shop"]) and not kube.allows(
        flux, "get", "pods", "default"
    )
    kube.delete("Secret", "tokenherd/cluster-edge")


def test_temporary_access_by_a_namespaces_admin(herd, kube, ns, tmp_path):
    kube.kubectl("create", "rolebinding", "owner", "-n", ns, "--clusterrole=admin", "--user=owner")
    allow(kube, "owner", (ns, "bind", "clusterroles.rbac.authorization.k8s.io", "view"))
    login = yaml.safe_load(kube.sandbox.kubeconfig.read_text())
    login["users"][0]["user"]["as"] = "owner"
    (tmp_path / "owner").write_text(yaml.safe_dump(login))
    settings = {"NATS_URL": herd.nats.url, "KUBECONFIG": tmp_path / "owner"}

    with Guide("temporary-access.md", kube, tmp_path, replace={"shop": ns}, **settings) as guide:
        created = guide.run("Create the access").stdout
        assert "Access ends" in created and "Token expires" not in created
        assert "kube-root-ca.crt" in guide.run("Hand it over").stdout
        first = token_in((tmp_path / "contractor.kubeconfig").read_text())
        assert f"system:serviceaccount:{ns}:contractor" in guide.run("Hand over no secret").stdout
        guide.run("Move the end")
        second = token_in((tmp_path / "contractor.kubeconfig").read_text())
        assert claims(second)["exp"] > claims(first)["exp"]
        guide.run("End it early")
        eventually(lambda: not (kube.accepts(first) or kube.accepts(second)), "the tokens to die")
        assert claims(first)["jti"] in guide.run("See what they had").stdout


def test_a_leak(herd, kube, ns, tmp_path):
    where = f"{ns}/deployer"
    kube.create("ManagedToken", where, {"labels": {"team": "payments"}}, spec={})
    (tmp_path / "leaked").write_text(leaked := herd.token(where))
    replace = {"ci": ns, "0f8a6c1e-5b7d-4e0a-9c3f-2d1b8e7a6f50": claims(leaked)["jti"]}

    with Guide(
        "leak.md", kube, tmp_path, replace=replace, NATS_URL=herd.nats.url, KUBE_EDITOR="true"
    ) as guide:
        assert f"ManagedToken {where}" in guide.run("Find out whose it is").stdout
        thief = {"Authorization": f"Bearer {leaked}", "User-Agent": "thief/1"}
        kube.call("GET", f"/api/v1/namespaces/{ns}/secrets", allow=(403,), headers=thief)
        (tmp_path / "audit.log").write_text("\n".join(kube.requests_logged()))
        did = guide.run("See who asked for it, what it did, and from where").stdout
        assert all(
            each in did for each in ("thief/1", "secrets", "tokenherd-reconciler asked for this token")
        )
        guide.run("Kill it")
        assert not kube.accepts(leaked)
        minted = kube.mint(where)
        guide.run("If the thief can get the new token")
        assert not kube.accepts(minted)
        eventually(lambda: kube.accepts(herd.token(where)), "a token for the new account")
        before = herd.token(where)
        guide.run("If many tokens leaked")
        assert not kube.accepts(before)
        assert claims(leaked)["jti"] in guide.run("See what it could do").stdout

        last = herd.token(where)
        herd.stop()
        with (tmp_path / ".exports").open("a") as exports:
            exports.write(f"export ID={claims(last)['jti']}\n")
        guide.run("If tokenherd is down")
        assert not kube.accepts(last)
        herd.start()
