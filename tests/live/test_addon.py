"""Open Cluster Management's token infrastructure."""

import signal

import pytest

from tests.support import upstream
from tests.support.faults import refusing
from tests.support.herd import ROOT, Herd, shared_file
from tests.support.kube import condition, name_of, versions
from tests.support.upstream import make_addon, set_driver
from tests.support.waiting import eventually

ADDON, READY = "ManagedClusterAddOn", "TokenInfrastructureReady"
THEIRS = {
    "type": "TokenRefreshed",
    "status": "True",
    "reason": "Fresh",
    "message": "",
    "lastTransitionTime": "2020-01-01T00:00:00Z",
}


@pytest.fixture(scope="module")
def running(kube):
    """Started before the CRD exists, and never restarted while its versions come and go."""
    with Herd(kube, TOKENHERD_SOURCES="addon") as herd:
        herd.start()
        yield herd


@pytest.fixture(scope="module", params=["v1alpha1", "v1beta1", "upstream v1alpha1", "upstream v1beta1"])
def herd(running, kube, request):
    origin, _, version = request.param.rpartition(" ")
    kube.install_crd(
        shared_file(f"managedclusteraddon-{version}.crd.yaml") if origin else upstream.addon_crd(version)
    )
    yield running
    kube.remove_crd(upstream.ADDONS)


def reported(kube, where, status="True"):
    def found():
        ours = condition(kube.get(ADDON, where), READY)
        return ours.get("status") == status and ours

    return eventually(found, f"{where} to have {READY}={status}")


def names_the_account(kube, ns, name="app"):
    uid = kube.uid("ServiceAccount", f"{ns}/{name}-agent")
    message = f"ServiceAccount {ns}/{name}-agent (UID: {uid}) is ready"
    return reported(kube, f"{ns}/{name}")["message"] == message


def test_the_token_driver_gets_its_infrastructure_to_the_letter(herd, kube, ns):
    make_addon(kube, f"{ns}/csr", driver="csr")
    make_addon(kube, f"{ns}/app", conditions=[THEIRS])

    ours = reported(kube, f"{ns}/app")

    assert names_the_account(kube, ns)
    assert (
        ours.keys() == {"type", "status", "reason", "message", "lastTransitionTime"}
        and ours["reason"] == READY
    )
    assert kube.get(ADDON, f"{ns}/app")["status"]["conditions"] == [THEIRS, ours]
    account, role, binding = objects = kube.managed(ns)
    assert [name_of(item) for item in objects] == [f"{ns}/app-agent", *[f"{ns}/app-token-role"] * 2]
    assert all(upstream.addon_labels("app").items() <= item["metadata"]["labels"].items() for item in objects)
    assert not any("ownerReferences" in item["metadata"] for item in objects)
    assert role["rules"] == upstream.addon_rules("app")
    assert (binding["roleRef"], binding["subjects"]) == (
        upstream.role_ref("app-token-role"),
        upstream.addon_subjects(ns),
    )
    assert [what for what, _ in herd.story(ns)] == [
        "serviceaccount.created",
        "role.created",
        "rolebinding.created",
    ]
    agent = ("--as=agent", f"--as-group=system:open-cluster-management:{ns}", "-n", ns)
    assert kube.accepts(kube.kubectl("create", "token", account["metadata"]["name"], *agent).stdout.strip())


def test_a_deleted_account_comes_back_and_the_agent_is_told(herd, kube, ns):
    make_addon(kube, f"{ns}/app")
    reported(kube, f"{ns}/app")
    old = kube.uid("ServiceAccount", f"{ns}/app-agent")

    kube.delete("ServiceAccount", f"{ns}/app-agent")

    replaced = herd.told(ns, "serviceaccount.replaced", previousUID=old)
    eventually(lambda: names_the_account(kube, ns), "the new UID in the condition")
    assert replaced["object"]["uid"] == kube.uid("ServiceAccount", f"{ns}/app-agent") != old
    invalidated = herd.told(ns, "token.invalidated")
    assert "tokenID" not in invalidated and invalidated["object"]["uid"] == old
    assert (
        herd.audit(ns)[-1]["subject"]
        == f"tokenherd.audit.token.invalidated.local.{ns}.managedclusteraddon.app"
    )


@pytest.mark.parametrize("end", ["driver", "terminating", "gone"])
def test_each_way_to_end_cleans_up(herd, kube, ns, end):
    make_addon(kube, f"{ns}/app", conditions=[THEIRS])
    ours = reported(kube, f"{ns}/app")

    if end == "driver":
        set_driver(kube, f"{ns}/app", "csr")
    else:
        kube.patch(
            ADDON,
            f"{ns}/app",
            {"metadata": {"finalizers": ["example.com/hold"] if end == "terminating" else []}},
        )
        kube.delete(ADDON, f"{ns}/app")

    eventually(lambda: not kube.managed(ns), "the three objects to go")
    herd.settle()
    if end != "gone":
        left = [THEIRS] if end == "driver" else [THEIRS, ours]
        assert kube.get(ADDON, f"{ns}/app")["status"]["conditions"] == left
        kube.patch(ADDON, f"{ns}/app", {"metadata": {"finalizers": None}})


own_crd_only = pytest.mark.parametrize("herd", ["v1beta1"], indirect=True)


@own_crd_only
def test_the_example_applies(herd, kube, ns):
    for flags in ((), ("--server-side", "--subresource=status")):
        kube.kubectl("apply", "-n", ns, "-f", ROOT / "examples/addon.yaml", *flags)

    eventually(lambda: names_the_account(kube, ns, "metrics"), "the condition")


@own_crd_only
def test_a_failed_apply_is_reported_and_retried_and_the_rest_is_still_tried(herd, kube, ns):
    with refusing(kube, ns, "roles"):
        make_addon(kube, f"{ns}/app")

        failed = reported(kube, f"{ns}/app", "False")
        assert failed["reason"] == "TokenInfrastructureApplyFailed"
        assert (
            failed["message"].startswith("Failed to apply token infrastructure: ")
            and "not today" in failed["message"]
        )
        assert [item["kind"] for item in kube.managed(ns)] == ["ServiceAccount", "RoleBinding"]

    assert names_the_account(kube, ns)


@own_crd_only
def test_unmarked_objects_are_not_taken_over(herd, kube, ns):
    theirs = [kube.create("ServiceAccount", f"{ns}/app-agent"), kube.create("Role", f"{ns}/app-token-role")]

    make_addon(kube, f"{ns}/app")

    assert f"Role {ns}/app-token-role was not made by" in reported(kube, f"{ns}/app", "False")["message"]
    assert [kube.get(item["kind"], name_of(item)) for item in theirs] == theirs
    assert not kube.list("RoleBinding", ns)
    kube.delete("Role", f"{ns}/app-token-role")
    assert names_the_account(kube, ns)
    kube.delete(ADDON, f"{ns}/app")
    eventually(lambda: not kube.managed(ns), "our two objects to go")
    assert kube.get("ServiceAccount", f"{ns}/app-agent") == theirs[0]


@own_crd_only
def test_conditions_that_the_agent_writes_meanwhile_are_never_lost(herd, kube, ns):
    make_addon(kube, f"{ns}/app")
    reported(kube, f"{ns}/app")

    def append(kind):
        addon = kube.get(ADDON, f"{ns}/app")
        conditions = [*addon["status"]["conditions"], THEIRS | {"type": kind}]
        body = {
            "metadata": {"resourceVersion": addon["metadata"]["resourceVersion"]},
            "status": {"conditions": conditions},
        }
        return kube.patch(ADDON, f"{ns}/app", body, "/status")

    for index in range(15):
        kube.delete("ServiceAccount", f"{ns}/app-agent")
        eventually(lambda index=index: append(f"Theirs{index}"), "the agent's write")

    herd.settle()
    assert names_the_account(kube, ns)
    assert len(kube.get(ADDON, f"{ns}/app")["status"]["conditions"]) == 16


@own_crd_only
def test_a_crd_that_disappears_takes_nothing_with_it(herd, kube, ns):
    make_addon(kube, f"{ns}/app")
    reported(kube, f"{ns}/app")
    before = versions(kube.managed(ns))

    kube.remove_crd(upstream.ADDONS)

    herd.settle()
    assert versions(kube.managed(ns)) == before
    kube.install_crd(upstream.addon_crd("v1beta1"))
    (reconciler,) = herd.running("reconciler")
    reconciler.signal(signal.SIGSTOP)  # Until its status is written, the add-on asks for no token.
    try:
        make_addon(kube, f"{ns}/app")
    finally:
        reconciler.signal(signal.SIGCONT)
    assert names_the_account(kube, ns) and versions(kube.managed(ns)) == before
