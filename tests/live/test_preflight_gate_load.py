"""Owners that wait at the preflight gate share their reads of RBAC."""

import time
from datetime import datetime

import pytest

from tests.support.kube import condition
from tests.support.preflight import ALL_VERBS, account, binding, rule
from tests.support.waiting import eventually

BUNDLE = {"a.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: settings}"}
GATED = {"preflight": {"configMap": "bundle"}}


def rbac_lists(herd, since, until):
    return [
        each
        for each in herd.requests(since)[0]
        if each["verb"] == "list"
        and "/rbac.authorization.k8s.io/" in each["requestURI"]
        and datetime.fromisoformat(each["requestReceivedTimestamp"]).timestamp() < until
    ]


def grant_to(kube, ns, name):
    made = binding(name, "installer", account(ns, name), namespace=ns, role_kind="Role")
    kube.create("RoleBinding", f"{ns}/{name}", roleRef=made["roleRef"], subjects=made["subjects"])


@pytest.mark.slow
def test_thirty_waiting_owners_share_their_reads_and_each_opens_only_on_present_rights(herd, kube, ns):
    kube.create("ConfigMap", f"{ns}/bundle", data=BUNDLE)
    kube.create("Role", f"{ns}/installer", rules=[rule(ALL_VERBS, "configmaps")])
    grant_to(kube, ns, "revoked")
    mark, until = herd.mark(), time.time() + 30

    for number in range(30):
        herd.declare(f"{ns}/app-{number}", **GATED, rules=[rule("get", "pods")])
    herd.wait_for(f"{ns}/app-0", "PreflightFailed")
    # The read that answered the first owner still had this binding.
    kube.delete("RoleBinding", f"{ns}/revoked")
    herd.declare(f"{ns}/revoked", **GATED)
    eventually(lambda: time.time() > until, "half a minute", timeout=40)

    assert 8 <= len(rbac_lists(herd, mark, until)) <= 40
    assert {condition(each).get("reason") for each in kube.list("ManagedToken", ns)} == {"PreflightFailed"}
    grant_to(kube, ns, "app-7")
    assert kube.accepts(herd.token(f"{ns}/app-7"))
