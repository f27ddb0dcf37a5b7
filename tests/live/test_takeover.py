"""Switching over from another controller, and `tokenherd plan` beforehand."""

import json

import pytest

from tests.support import upstream
from tests.support.herd import SERVICE_USERS, Herd, install, kubeconfig_text, tokenherd
from tests.support.kube import MANAGED_KINDS, Kube, condition, name_of, versions
from tests.support.upstream import PULL_SECRETS, ROLE_ANNOTATION, role_ref
from tokenherd.sandbox import Sandbox

SOURCES = "addon,rbacdefinition,kubesphere"
OWNER_KINDS = ("ManagedClusterAddOn", "RBACDefinition", "ManagedToken")


@pytest.fixture(scope="module")
def kube(tools):
    """A cluster of its own, with no CRD of ours at first and no garbage collector to help."""
    with Sandbox(tools, nats=False, controller_manager=False, audit_log=True) as sandbox:
        client = Kube(sandbox)
        client.install_crd(upstream.addon_crd("v1alpha1") + "---\n" + upstream.DEFINITION_CRD)
        yield client


@pytest.fixture(scope="module")
def legacy(kube):
    """What the three controllers left behind, some of it out of step."""
    ns = kube.namespace({"team": "web"})
    upstream.make_addon(kube, f"{ns}/fine")
    upstream.make_addon(kube, f"{ns}/misbound")
    upstream.make_addon(kube, f"{ns}/new")
    upstream.make_addon(kube, f"{ns}/blocked")
    kube.create("RoleBinding", f"{ns}/blocked-token-role", roleRef=role_ref("theirs"))
    kept = [
        *upstream.as_ocm_would(kube, ns, "fine"),
        *upstream.as_ocm_would(kube, ns, "misbound", "other")[:2],
    ]
    upstream.as_ocm_would(kube, ns, "orphan")

    robot = {"kind": "ServiceAccount", "name": "robot", "namespace": ns}
    roles = [{"clusterRole": "edit", "namespaceSelector": {"matchLabels": {"team": "web"}}}]
    subjects = [robot | {"imagePullSecrets": ["new"]}]
    definition = kube.create(
        "RBACDefinition", "team", rbacBindings=[{"name": "e", "subjects": subjects, "roleBindings": roles}]
    )
    marks = upstream.rbac_manager_marks(definition)
    pulling = upstream.rbac_manager_marks(definition, **{PULL_SECRETS: "old"})
    kept.append(
        kube.create(
            "ServiceAccount", f"{ns}/robot", pulling, imagePullSecrets=[{"name": "old"}, {"name": "injected"}]
        )
    )
    kept.append(
        kube.create(
            "RoleBinding",
            f"{ns}/team-e-edit",
            marks,
            roleRef=role_ref("edit", "ClusterRole"),
            subjects=[robot],
        )
    )
    kube.create("ClusterRoleBinding", "team-gone-view", marks, roleRef=role_ref("view", "ClusterRole"))

    kube.create("Role", f"{ns}/viewer")
    account = kube.create("ServiceAccount", f"{ns}/dashboard", {"annotations": {ROLE_ANNOTATION: "viewer"}})
    kept.append(upstream.as_kubesphere_would(kube, account, "viewer", "aaaaa"))
    upstream.as_kubesphere_would(kube, account, "viewer", "bbbbb")
    return ns, kept


def reader(kube, tmp_path):
    if not kube.get("ServiceAccount", "default/reader"):
        kube.create("ServiceAccount", "default/reader")
        kube.create(
            "ClusterRole",
            "reader",
            rules=[{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}],
        )
        kube.kubectl(
            "create",
            "clusterrolebinding",
            "reader",
            "--clusterrole=reader",
            "--serviceaccount=default:reader",
        )
    path = tmp_path / "reader"
    path.write_text(kubeconfig_text(kube.sandbox.server, kube.sandbox.ca_pem, kube.mint("default/reader")))
    return path


def everything(kube):
    return {
        (item["kind"], name_of(item)): item
        for kind in (*MANAGED_KINDS, *OWNER_KINDS)
        for item in kube.list(kind)
    }


def test_plan_reads_as_a_diff_and_needs_no_crd_of_ours(kube, legacy, tmp_path):
    ns, _ = legacy
    result = tokenherd("plan", "--source", f"managedtoken,{SOURCES}", KUBECONFIG=reader(kube, tmp_path))

    assert result.returncode == 1
    assert (
        result.stderr == "note: the source managedtoken has no CRD on this cluster, so it would do nothing\n"
    )
    for expected in (
        f"# RBACDefinition team\nadopt ServiceAccount {ns}/robot\n",
        "\n  -- name: old\n   - name: injected\n  +- name: new\n",
        f"replace RoleBinding {ns}/misbound-token-role\n",
        f"Conflict for ManagedClusterAddOn {ns}/blocked: RoleBinding {ns}/blocked-token-role was not made by",
    ):
        assert expected in result.stdout
    assert tokenherd("plan", KUBECONFIG=reader(kube, tmp_path)).stdout == "Nothing to change.\n"


@pytest.mark.slow
def test_plan_foretells_the_takeover_in_which_no_uid_changes(kube, legacy, tmp_path):
    ns, kept = legacy
    install(kube)
    tokens = [kube.mint(name_of(item)) for item in kept if item["kind"] == "ServiceAccount"]
    sources, config = f"managedtoken,{SOURCES}", reader(kube, tmp_path)
    with Herd(kube, TOKENHERD_SOURCES=sources, TOKENHERD_RESTORE_GRACE="0s") as herd:
        herd.declare(f"{ns}/sharer", serviceAccount={"name": "robot"}, bindings=[{"clusterRole": "view"}])
        before = everything(kube)
        plan = json.loads(
            tokenherd("plan", "-o", "json", TOKENHERD_SOURCES=sources, KUBECONFIG=config).stdout
        )
        assert everything(kube) == before

        herd.start()
        herd.settle()

        after = everything(kube)
        done = {
            key: action
            for key in before | after
            if (action := what_happened(before.get(key), after.get(key)))
        }
        foretold = {(c["object"]["kind"], name_of({"metadata": c["object"]})): c for c in plan["changes"]}
        assert anonymous(done) == anonymous({key: change["action"] for key, change in foretold.items()})
        assert set(done.values()) == {"adopt", "create", "patch", "replace", "delete"}
        for key, change in foretold.items():
            for field in ("rules", "roleRef", "subjects", "imagePullSecrets") if key in after else ():
                assert change["after"].get(field) == after[key].get(field), key
        failures = [event["data"]["message"] for event in herd.audit() if event["what"] == "reconcile.failed"]
        assert [problem["message"] for problem in plan["problems"]] == failures != []

        assert [kube.uid(item["kind"], name_of(item)) for item in kept] == [
            item["metadata"]["uid"] for item in kept
        ]
        assert all(map(kube.accepts, tokens))
        assert (
            condition(after["ManagedClusterAddOn", f"{ns}/fine"], "TokenInfrastructureReady")["status"]
            == "True"
        )
        assert herd.told(f"{ns}/fine", "serviceaccount.updated")["reason"] == "Adopted"

        kube.delete("RoleBinding", f"{ns}/blocked-token-role")
        mark = herd.mark()
        assert tokenherd("plan", TOKENHERD_SOURCES=sources, KUBECONFIG=config).returncode == 0
        herd.stop()
        herd.nats.wipe()
        herd.start()
        assert herd.writes_since(mark) == []

        # A source that is turned off deletes nothing, even when its owner goes.
        herd.stop()
        kube.delete("RBACDefinition", "team")
        still = versions(kube.managed(ns))
        herd.environment["TOKENHERD_SOURCES"] = "managedtoken"
        herd.nats.wipe()
        herd.start()
        assert herd.writes_since(mark) == [] and versions(kube.managed(ns)) == still

        herd.stop()
        herd.environment["TOKENHERD_SOURCES"] = sources
        herd.start()
        herd.told("team", "rolebinding.deleted", reason="OwnerDeleted")
        assert {
            request["user"]["username"] for request in herd.requests()[0] if request["verb"] == "patch"
        } == {f"{SERVICE_USERS}reconciler"}


def what_happened(before, after):
    if not (before and after):
        return "delete" if before else "create"
    if before["metadata"]["uid"] != after["metadata"]["uid"]:
        return "replace"
    marked = ["tokenherd.io/marks" in item["metadata"].get("annotations", {}) for item in (before, after)]
    return before != after and ("adopt" if marked == [False, True] else "patch")


def anonymous(actions):
    """An anchor's name ends at random."""
    return {
        (kind, name[:-12] if "anchor" in name else name): action for (kind, name), action in actions.items()
    }
