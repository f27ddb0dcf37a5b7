import json

import pytest

from tests.support import holders
from tests.support.guides import Guide
from tests.support.herd import Herd
from tests.support.waiting import eventually


@pytest.mark.slow
def test_the_guide_ends_with_a_working_copy_and_no_legacy_token(kube, ns, tmp_path):
    kube.create("ServiceAccount", f"{ns}/deployer")
    old = holders.make_legacy_token(kube, f"{ns}/deployer", "deployer-token")
    kube.create("Secret", f"{ns}/cluster-prod", **holders.argo_cluster(old, server=kube.sandbox.server))

    def old_works():
        spec = {"token": old, "audiences": ["https://kubernetes.default.svc", next(fresh)]}
        review = kube.call("POST", "/apis/authentication.k8s.io/v1/tokenreviews", json={"spec": spec})
        return review["status"].get("authenticated", False)

    fresh = map(str, range(10**6))  # The server caches its answer for each list of audiences.
    with Herd(kube) as herd, Guide("legacy-tokens.md", kube, tmp_path, replace={"argocd": ns}) as guide:
        herd.start()
        assert f"tokenherd adopt cluster-prod -n {ns}" in guide.run("See what there is").stdout
        guide.run("Wait until the old token is idle", status=1)
        guide.run("Replace each copy")
        assert "It is idle: tokenherd retire deployer-token" in guide.run("See what there is").stdout
        guide.run("Wait until the old token is idle")
        guide.run("Retire the old token")
        eventually(lambda: not old_works(), "the old token to die")
        guide.run("If something breaks")
        eventually(old_works, "the old token to work again")
        assert "Found 1 token (1 alive).\n" in guide.run("Delete it").stdout
        assert guide.run("Keep it that way").stdout == ""
        assert kube.accepts(json.loads(kube.secret(f"{ns}/cluster-prod")["config"])["bearerToken"])
