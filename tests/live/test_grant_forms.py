"""Each form of grant, and the end of access, as the API server's authorizer sees them."""

import re
import time

import yaml

from tests.support.herd import ROOT, tokenherd
from tests.support.kube import claims, condition
from tests.support.waiting import eventually
from tokenherd.model.text.times import rfc3339

PODS = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]


def reads_metrics(kube, account):
    review = {"user": f"system:serviceaccount:{account.replace('/', ':')}"}
    review["nonResourceAttributes"] = {"verb": "get", "path": "/metrics"}
    answer = kube.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", json={"spec": review})
    return answer["status"]["allowed"]


def test_the_manuals_example_grants_follows_its_selector_and_heals(herd, kube, ns):
    spec = yaml.safe_load(re.search("```yaml(.*?)```", (ROOT / "docs/grants.md").read_text(), re.S)[1])[
        "spec"
    ]
    listed, web, other = kube.namespace(), kube.namespace({"team": ns}), kube.namespace()
    spec["bindings"][0]["namespaces"] = [ns, listed]
    spec["bindings"][1]["namespaceSelector"]["matchLabels"]["team"] = ns
    token, role = herd.ready(f"{ns}/app", **spec), f"tokenherd:{ns}:app:rules"

    def where(*permission):
        verb, resource, group = permission
        return [each for each in (ns, listed, web, other) if kube.allows(token, verb, resource, each, group)]

    eventually(lambda: where("patch", "deployments", "apps") == [ns, listed], "the inline rules")
    eventually(lambda: where("get", "pods", "") == [web] and reads_metrics(kube, f"{ns}/app"), "the rest")
    assert condition(kube.get("ManagedToken", f"{ns}/app"), "GrantsEffective")["status"] == "True"

    kube.patch("Namespace", web, {"metadata": {"labels": {"team": None}}})
    kube.patch("Namespace", other, {"metadata": {"labels": {"team": ns}}})
    eventually(lambda: where("get", "pods", "") == [other], "the grant to move")

    kube.patch("ClusterRole", role, {"rules": PODS})
    assert herd.told(ns, "clusterrole.updated", reason="Drifted")["rules"] == spec["bindings"][2]["rules"]
    mark = herd.mark()
    herd.wake("ManagedToken", f"{ns}/app")
    assert herd.writes_since(mark) == [] and herd.token(f"{ns}/app") == token

    kube.delete("ManagedToken", f"{ns}/app")
    herd.told(ns, "serviceaccount.deleted")
    assert not (kube.get("ClusterRole", role) or kube.managed(listed) or kube.managed(other))


def test_access_ends_by_itself_and_comes_back(herd, kube, ns):
    end = int(time.time()) + 3600
    token = herd.ready(f"{ns}/app", rules=PODS, expiresAt=rfc3339(end))
    assert end - 30 < claims(token)["exp"] <= end

    herd.edit(f"{ns}/app", expiresAt=(soon := rfc3339(time.time() + 2)))
    herd.wait_for(f"{ns}/app", "Expired")
    assert rfc3339(time.time()) >= soon
    assert not kube.accepts(token) and not kube.accepts(kube.secret(f"{ns}/app-token")["token"])
    assert [item["kind"] for item in kube.managed(ns)] == ["ServiceAccount", "Secret"]
    herd.told(ns, "access.expired", reason="Expired", expiresAt=soon)
    eventually(lambda: any("access ended" in each["message"] for each in kube.list("Event", ns)), "an Event")
    status = tokenherd("status", "-n", ns, KUBECONFIG=kube.sandbox.kubeconfig)
    assert status.returncode == 0 and "Ended" in status.stdout

    herd.edit(f"{ns}/app", expiresAt=rfc3339(end))
    again = herd.token(f"{ns}/app")
    eventually(lambda: kube.allows(again, "get", "pods", ns), "the access to be back")


def test_an_accounts_annotation_is_kept_and_an_orphan_keeps_working(herd, kube, ns):
    def annotations():
        return kube.get("ServiceAccount", f"{ns}/app")["metadata"]["annotations"]

    account = {"annotations": {"cloud.example/role": "deployer", "dropped": "soon"}}
    token = herd.ready(f"{ns}/app", rules=PODS, serviceAccount=account, deletionPolicy="Orphan")
    kube.patch(
        "ServiceAccount",
        f"{ns}/app",
        {"metadata": {"annotations": {"cloud.example/role": "admin", "theirs": "x"}}},
    )
    herd.edit(f"{ns}/app", serviceAccount={"annotations": {"dropped": None}})
    eventually(
        lambda: annotations()["cloud.example/role"] == "deployer" and "dropped" not in annotations(),
        "a repair",
    )

    kube.delete("ManagedToken", f"{ns}/app")
    herd.told(ns, "serviceaccount.updated", reason="Orphaned")
    herd.settle()
    assert annotations().keys() >= {"cloud.example/role", "theirs"}
    assert kube.accepts(token) and kube.allows(token, "get", "pods", ns)
    assert kube.secret(f"{ns}/app-token")["token"] == token and len(kube.managed(ns)) == 1  # The anchor.

    new = herd.ready(f"{ns}/app", rules=PODS)
    assert kube.accepts(new) and not kube.accepts(token)


def test_a_deletion_cannot_overtake_a_change_of_the_deletion_policy(herd, kube, ns):
    def refusal(where, dry_run=False):
        query = "?dryRun=All" if dry_run else ""
        answer = kube.http.delete(kube.sandbox.server + kube.path_of("ManagedToken", where) + query)
        return "" if answer.ok else answer.json()["message"]

    kept, ended, leaving = f"{ns}/kept", f"{ns}/ended", f"{kube.namespace()}/app"
    tokens = herd.ready(kept), herd.ready(ended, deletionPolicy="Orphan"), herd.ready(leaving)
    herd.stop("reconciler")
    for where, policy in ((kept, "Orphan"), (ended, None), (leaving, "Orphan")):
        herd.edit(where, deletionPolicy=policy)
    herd.declare(f"{ns}/unseen", deletionPolicy="Orphan")

    assert "not yet applied deletionPolicy: Orphan" in eventually(lambda: refusal(kept, True), "a refusal")
    assert "set it back to Orphan" in refusal(ended) and not refusal(f"{ns}/unseen")
    kube.delete("Namespace", leaving.partition("/")[0])
    eventually(
        lambda: not kube.get("ManagedToken", leaving) or not refusal(leaving), "no hold on a namespace"
    )

    herd.start("reconciler")
    for where in (kept, ended):
        eventually(lambda where=where: not refusal(where), "the deletion to be taken")
    herd.told(kept, "serviceaccount.updated", reason="Orphaned")
    herd.told(ended, "serviceaccount.deleted")
    assert kube.accepts(tokens[0]) and not kube.accepts(tokens[1])
