"""rbac-manager's RBACDefinition, and KubeSphere's role annotation."""

import pytest
import yaml

from tests.support import upstream
from tests.support.herd import ROOT, Herd, shared_file, tokenherd
from tests.support.kube import name_of, versions
from tests.support.upstream import PULL_SECRETS, ROLE_ANNOTATION, controlled_by, role_ref
from tests.support.waiting import eventually

DEFINITION = "RBACDefinition"
JANE = {"kind": "User", "name": "jane"}


@pytest.fixture(scope="module")
def herd(kube):
    kube.install_crd(tokenherd("crds", "--rbac-definition").stdout)
    with Herd(kube, TOKENHERD_SOURCES="managedtoken,rbacdefinition,kubesphere") as running:
        running.start("watcher", "reconciler", "reconciler")
        yield running
    kube.remove_crd(upstream.DEFINITIONS)


def define(kube, name, *entries):
    if kube.get(DEFINITION, name):
        return kube.patch(DEFINITION, name, {"rbacBindings": entries})
    return kube.create(DEFINITION, name, rbacBindings=entries)


def robot(ns, **more):
    return {"kind": "ServiceAccount", "name": "robot", "namespace": ns, **more}


def entry(name, *subjects, cluster=(), roles=()):
    grants = [{"clusterRole": role} for role in cluster]
    return {"name": name, "subjects": subjects, "clusterRoleBindings": grants, "roleBindings": roles}


def bindings_of(herd, definition):
    herd.settle()
    found = [item for kind in ("ClusterRoleBinding", "RoleBinding") for item in herd.kube.list(kind)]
    return {name_of(item): item for item in found if item["metadata"]["name"].startswith(f"{definition}-")}


def account(herd, ns):
    herd.settle()
    found = herd.kube.get("ServiceAccount", f"{ns}/robot")
    pull_secrets = [secret["name"] for secret in found.get("imagePullSecrets", ())]
    return found["metadata"], pull_secrets, found.get("automountServiceAccountToken")


def test_the_example_gives_the_objects_that_rbac_manager_would(herd, kube):
    kube.kubectl("apply", "-f", ROOT / "examples/rbacdefinition.yaml")

    bindings = bindings_of(herd, "web")
    assert {
        name: (item["roleRef"]["name"], item["subjects"][0]["name"]) for name, item in bindings.items()
    } == {
        "web-developers-view": ("view", "web-developers"),
        "web/web-developers-edit": ("edit", "web-developers"),
        "web/web-ci-edit": ("edit", "ci"),
    }
    made = kube.get("ServiceAccount", "web/ci")
    assert (made["imagePullSecrets"], made["automountServiceAccountToken"]) == ([{"name": "registry"}], False)
    assert made["metadata"]["annotations"][PULL_SECRETS] == "registry"
    for item in (made, *bindings.values()):
        assert item["metadata"]["labels"]["rbac-manager"] == "reactiveops"
        assert item["metadata"]["ownerReferences"] == controlled_by(kube.get(DEFINITION, "web"))
    assert (
        herd.audit("web")[0]["subject"] == "tokenherd.audit.serviceaccount.created.local._.rbacdefinition.web"
    )


def test_our_crd_has_the_fields_of_upstreams():
    def shape(node):
        children = {name: shape(child) for name, child in node.get("properties", {}).items()}
        rest = [shape(node[key]) for key in ("items", "additionalProperties") if key in node]
        return node["type"], sorted(node.get("required", ())), sorted(node.get("enum", ())), children, rest

    ours, theirs = (
        yaml.safe_load(text)["spec"]
        for text in (upstream.DEFINITION_CRD, shared_file("rbacdefinition.crd.yaml"))
    )
    assert (ours["group"], ours["scope"], ours["names"]) == (
        theirs["group"],
        theirs["scope"],
        theirs["names"],
    )
    assert [(v["name"], shape(v["schema"]["openAPIV3Schema"])) for v in ours["versions"]] == [
        (v["name"], shape(v["schema"]["openAPIV3Schema"])) for v in theirs["versions"]
    ]


def test_names_and_subjects_are_rbac_managers(herd, kube, ns):
    selector = {"matchLabels": {"kubernetes.io/metadata.name": ns}}
    roles = [
        {"role": "a", "namespace": ns},
        {"role": "b", "namespaceSelector": selector},
        {"role": "c", "clusterRole": "view", "namespace": "ignored", "namespaceSelector": selector},
    ]
    define(kube, ns, entry("e", JANE, {"kind": "Group", "name": "devs"}, robot(ns), roles=roles))

    bindings = bindings_of(herd, ns)
    assert {name: item["roleRef"] for name, item in bindings.items()} == {
        f"{ns}/{ns}-e-a-{ns}": role_ref("a"),
        f"{ns}/{ns}-e-b-": role_ref("b"),
        f"{ns}/{ns}-e-view": role_ref("view", "ClusterRole"),
    }
    assert {tuple(s["name"] for s in item["subjects"]) for item in bindings.values()} == {
        ("jane", "devs", "robot")
    }
    assert account(herd, ns)[0]["annotations"][PULL_SECRETS] == ""
    mark = herd.mark()
    kube.patch(DEFINITION, ns, {"metadata": {"labels": {"touched": "yes"}}})
    assert herd.writes_since(mark) == []


def test_bindings_follow_namespaces_at_one_write_each(herd, kube, ns):
    first = kube.namespace({"team": ns})
    define(
        kube,
        ns,
        entry("e", JANE, roles=[{"clusterRole": "view", "namespaceSelector": {"matchLabels": {"team": ns}}}]),
    )
    assert list(bindings_of(herd, ns)) == [f"{first}/{ns}-e-view"]
    mark = herd.mark()

    second = kube.namespace({"team": ns})

    assert herd.writes_since(mark) == [
        f"create /apis/rbac.authorization.k8s.io/v1/namespaces/{second}/rolebindings"
    ]
    assert not [request for request in herd.requests(mark)[0] if first in request["requestURI"]]
    kube.patch("Namespace", first, {"metadata": {"labels": {"team": "another"}}})
    assert list(bindings_of(herd, ns)) == [f"{second}/{ns}-e-view"]


def test_a_forged_namespace_gets_no_binding(herd, kube, ns):
    define(
        kube,
        ns,
        entry(
            "e", JANE, roles=[{"clusterRole": "admin", "namespaceSelector": {"matchLabels": {"team": ns}}}]
        ),
    )
    herd.settle()
    subject = f"tokenherd.changes.object.local.namespace._.{ns}"
    change = herd.bus.last("TOKENHERD_CHANGES", subject)
    change["snapshot"]["labels"]["team"] = ns
    passes = herd.passes()

    herd.bus.publish(subject, change)
    herd.wake(DEFINITION, ns)

    assert bindings_of(herd, ns) == {} and herd.passes() > passes


def test_an_account_and_a_binding_are_patched_in_place(herd, kube, ns):
    define(
        kube,
        ns,
        entry(
            "e", robot(ns, imagePullSecrets=["a", "b"], automountServiceAccountToken=False), cluster=["view"]
        ),
    )
    uids = account(herd, ns)[0]["uid"], kube.uid("ClusterRoleBinding", f"{ns}-e-view")
    token, mark = kube.mint(f"{ns}/robot"), herd.mark()
    kube.patch(
        "ServiceAccount",
        f"{ns}/robot",
        {"imagePullSecrets": [{"name": name} for name in ("a", "b", "injected")]},
    )
    assert herd.writes_since(mark) == []

    define(
        kube,
        ns,
        entry(
            "e",
            robot(ns, imagePullSecrets=["c", "b"], automountServiceAccountToken=True),
            JANE,
            cluster=["view"],
        ),
    )

    metadata, pull_secrets, automount = account(herd, ns)
    assert (pull_secrets, metadata["annotations"][PULL_SECRETS], automount) == (
        ["b", "injected", "c"],
        "c,b",
        True,
    )
    binding = kube.get("ClusterRoleBinding", f"{ns}-e-view")
    assert (metadata["uid"], binding["metadata"]["uid"]) == uids and len(binding["subjects"]) == 2
    define(kube, ns, entry("e", robot(ns)))
    assert account(herd, ns)[1:] == (["injected"], None) and kube.accepts(token)
    define(kube, ns)
    herd.settle()
    assert not kube.managed(ns)


def test_an_existing_account_is_no_error_and_gets_its_bindings(herd, kube, ns):
    theirs = kube.create("ServiceAccount", f"{ns}/robot")

    define(kube, ns, entry("e", robot(ns, imagePullSecrets=["a"]), cluster=["view"]))

    assert herd.story(ns) == [("clusterrolebinding.created", "Requested")]
    kube.delete(DEFINITION, ns)
    eventually(lambda: not bindings_of(herd, ns), "the binding to go")
    assert kube.get("ServiceAccount", f"{ns}/robot") == theirs


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({}, "neither a role nor a clusterRole"),
        ({"clusterRole": "edit"}, "neither a namespace nor"),
        ({"clusterRole": "edit", "namespaceSelector": {"matchExpressions": []}}, "neither a namespace nor"),
        (
            {
                "clusterRole": "edit",
                "namespaceSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]},
            },
            "needs values",
        ),
    ],
)
@pytest.mark.slow
def test_a_bad_entry_is_told_keeps_what_it_had_and_blocks_no_other(herd, kube, ns, fault, words):
    good = entry("bad", JANE, roles=[{"clusterRole": "edit", "namespace": ns}])
    define(kube, ns, good)
    had = versions(bindings_of(herd, ns).values())
    define(
        kube,
        ns,
        good,
        entry("bad-edit", JANE, cluster=["admin"], roles=[{"clusterRole": "admin", "namespace": ns}]),
    )
    assert len(bindings_of(herd, ns)) == 3

    define(kube, ns, entry("bad", JANE, roles=[fault]), entry("other", JANE, cluster=["view"]))

    message = herd.told(ns, "reconcile.failed", reason="Invalid")["message"]
    assert "rbacBindings[0] (bad) roleBindings[0]" in message and words in message
    now = versions(bindings_of(herd, ns).values())
    assert had.items() < now.items() and now.keys() - had.keys() == {
        ("ClusterRoleBinding", f"{ns}-other-view")
    }
    assert message in kube.kubectl("describe", "rbacdefinition", ns).stdout
    define(kube, ns, good)
    herd.told(ns, "reconcile.recovered")


def test_a_name_in_use_is_told_once_and_not_tried(herd, kube, ns):
    define(kube, f"{ns}-a", entry("b", JANE, cluster=["view"]))
    (first,), mark = bindings_of(herd, ns).values(), herd.mark()

    define(kube, ns, entry("a-b", {"kind": "User", "name": "joe"}, cluster=["view"]))

    assert (
        f"belongs to RBACDefinition {ns}-a" in herd.told(ns, "reconcile.failed", reason="Conflict")["message"]
    )
    assert herd.writes_since(mark) == ["create /api/v1/namespaces/default/events"]
    assert list(bindings_of(herd, ns).values()) == [first]


def test_a_shared_account_is_out_of_the_garbage_collectors_reach(herd, kube, ns):
    define(kube, ns, entry("e", robot(ns, imagePullSecrets=["a"], automountServiceAccountToken=True)))
    uid = account(herd, ns)[0]["uid"]
    second = define(
        kube, f"{ns}-2", entry("e", robot(ns, imagePullSecrets=["b"], automountServiceAccountToken=False))
    )
    token = herd.ready(f"{ns}/robot")
    metadata, pull_secrets, automount = account(herd, ns)
    assert "ownerReferences" not in metadata
    assert (pull_secrets, metadata["annotations"][PULL_SECRETS], automount) == (["a", "b"], "a,b", False)

    kube.delete(DEFINITION, ns)

    assert account(herd, ns)[1] == ["b"] and kube.accepts(token)
    kube.delete("ManagedToken", f"{ns}/robot")
    metadata = account(herd, ns)[0]
    assert (metadata["uid"], metadata["ownerReferences"]) == (uid, controlled_by(second))


def test_a_foreground_deletion_is_not_fought(herd, kube, ns):
    define(kube, ns, entry("e", robot(ns), cluster=["view"]))
    before = len(herd.story(ns))

    kube.kubectl("delete", "rbacdefinition", ns, "--cascade=foreground", "--timeout=90s")

    assert not [what for what, _ in herd.story(ns, since=before) if what.endswith(".created")]
    assert not kube.managed(ns)


def annotate(kube, where, role):
    kube.patch("ServiceAccount", where, {"metadata": {"annotations": {ROLE_ANNOTATION: role}}})


def bound_roles(herd, ns):
    herd.settle()
    return [item["roleRef"]["name"] for item in herd.kube.list("RoleBinding", ns)]


def test_the_role_annotation_gives_one_binding_made_once(herd, kube, ns):
    kube.kubectl("apply", "-n", ns, "-f", ROOT / "examples/kubesphere.yaml")
    mark = herd.mark()

    (binding,) = kube.list("RoleBinding", ns)
    assert binding["roleRef"] == role_ref("viewer") and binding["metadata"]["name"].startswith(
        "dashboard-viewer-"
    )
    assert binding["subjects"] == [{"kind": "ServiceAccount", "name": "dashboard", "namespace": ns}]
    assert binding["metadata"]["labels"]["iam.kubesphere.io/serviceaccount-ref"] == "dashboard"
    assert binding["metadata"]["ownerReferences"] == controlled_by(
        kube.get("ServiceAccount", f"{ns}/dashboard")
    )
    kube.patch("ServiceAccount", f"{ns}/dashboard", {"metadata": {"labels": {"touched": "yes"}}})
    assert herd.writes_since(mark) == []
    kube.delete("RoleBinding", name_of(binding))
    assert bound_roles(herd, ns) == ["viewer"]


def test_the_binding_follows_the_annotation_and_the_role(herd, kube, ns):
    name = f"{ns}/{'long.' * 20}name"
    kube.create("ServiceAccount", name, {"annotations": {ROLE_ANNOTATION: "a"}})
    herd.told(ns, "reconcile.failed", reason="RoleNotFound")

    kube.create("Role", f"{ns}/a")
    assert bound_roles(herd, ns) == ["a"]
    kube.create("Role", f"{ns}/kubesphere:iam:a")
    assert bound_roles(herd, ns) == ["a"]
    kube.patch(
        "Role", f"{ns}/kubesphere:iam:a", {"metadata": {"labels": {"iam.kubesphere.io/role-ref": "a"}}}
    )
    assert bound_roles(herd, ns) == ["kubesphere:iam:a"]
    for role, bound in (
        ("view", []),
        ("a", ["kubesphere:iam:a"]),
        ("../x y", []),
        ("a", ["kubesphere:iam:a"]),
        (None, []),
    ):
        annotate(kube, name, role)
        assert bound_roles(herd, ns) == bound
    assert not herd.bus.messages("TOKENHERD_JOURNAL", f"tokenherd.journal.*.local.*.{ns}.>")


def test_a_binding_with_only_the_label_is_someone_elses(herd, kube, ns):
    kube.create("Role", f"{ns}/a")
    marks = {"labels": {"iam.kubesphere.io/serviceaccount-ref": "app"}}
    theirs = kube.create("RoleBinding", f"{ns}/theirs", marks, roleRef=role_ref("other"))

    kube.create("ServiceAccount", f"{ns}/app", {"annotations": {ROLE_ANNOTATION: "a"}})

    assert sorted(bound_roles(herd, ns)) == ["a", "other"]
    assert kube.get("RoleBinding", f"{ns}/theirs") == theirs
