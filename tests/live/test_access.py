"""`tokenherd access` agrees with the API server's own authoriser."""

import json
from itertools import product

import pytest

from tests.support.guard import wait_until_allowed
from tests.support.herd import tokenherd
from tests.support.tokens import Issuer
from tokenherd.cli.preflight.builtin import load_builtin
from tokenherd.model.permissions import Kinds, Subject
from tokenherd.preflight.rbac.access import Access, Question
from tokenherd.preflight.rbac.objects import Rbac

RBAC_KINDS = ("Role", "ClusterRole", "RoleBinding", "ClusterRoleBinding")


@pytest.fixture(scope="module")
def world(kube):
    """Accounts in one namespace, with rights in another."""
    home, prod = kube.namespace(), kube.namespace()

    def bind(name, role, /, **subject):
        kind, _, role = role.partition("/")
        kube.create("RoleBinding", f"{prod}/{name}", roleRef={"kind": kind, "name": role}, subjects=[subject])

    for name in ("editor", "runner", "unused", "gone"):
        kube.create("ServiceAccount", f"{home}/{name}")
    rules = [
        {"apiGroups": [""], "resources": ["secrets"], "resourceNames": ["db"], "verbs": ["get"]},
        {"apiGroups": [""], "resources": ["nodes"], "verbs": ["*"]},
        {"apiGroups": ["*"], "resources": ["*/scale"], "verbs": ["patch"]},
    ]
    kube.create("Role", f"{prod}/odd", rules=rules)
    bind("everyone", "Role/odd", kind="Group", name=f"system:serviceaccounts:{home}")
    bind("as-user", "ClusterRole/edit", kind="User", name=f"system:serviceaccount:{home}:editor")
    for name in ("editor", "gone"):
        kube.create("Secret", f"{home}/{name}", stringData={"token": kube.mint(f"{home}/{name}")})
    kube.delete("ServiceAccount", f"{home}/gone")
    pod = {"serviceAccountName": "runner", "containers": [{"name": "it", "image": "it"}]}
    kube.call("POST", f"/api/v1/namespaces/{home}/pods", json={"metadata": {"name": "job"}, "spec": pod})
    wait_until_allowed(kube, f"system:serviceaccount:{home}:editor", prod, "create", "pods/exec")
    return home, prod


@pytest.fixture
def access(kube):
    return lambda *arguments, **more: tokenherd(
        "access", *arguments, KUBECONFIG=kube.sandbox.kubeconfig, **more
    )


def test_each_answer_is_the_servers(kube, world):
    home, prod = world
    rbac = Rbac.of(item for kind in RBAC_KINDS for item in kube.list(kind))
    kinds, answers = Kinds(load_builtin().kinds), set()
    resources = ("secrets", "pods/exec", "deployments.apps/scale", "nodes", "roles.rbac.authorization.k8s.io")
    for account, namespace, resource, name, verb in product(
        ("editor", "runner"), world, resources, ("db", "other"), ("get", "patch")
    ):
        subject = Subject.of_account(home, account)
        qualified, _, subresource = resource.partition("/")
        plural, _, group = qualified.partition(".")
        asked = {"resource": plural, "group": group, "subresource": subresource, "name": name, "verb": verb}
        asked["namespace"] = "" if resource == "nodes" else namespace
        review = {"spec": {"user": subject.user, "groups": subject.groups, "resourceAttributes": asked}}
        allowed = kube.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", json=review)[
            "status"
        ]
        found = Access(rbac, kinds, Question(asked["namespace"], resource, name, verb)).of(subject)
        assert bool(found) == allowed["allowed"], (account, asked)
        answers.add(bool(found))

    assert answers == {True, False}
    runner = Subject.of_account(home, "runner")
    assert Access(rbac, kinds, Question(home)).of(runner) == []
    assert [each.resources for each in Access(rbac, kinds, Question(prod)).of(runner)] == [
        ["secrets"],
        ["*/scale"],
    ]


def test_only_accounts_with_live_tokens_are_said_to_reach_a_namespace(world, access):
    home, prod = world
    result = access("--in", prod, "--resource", "secret", "-o", "json")

    found = {
        each["name"]: each for each in json.loads(result.stdout)["accounts"] if each["namespace"] == home
    }
    assert result.returncode == 0 and found.keys() == {"editor", "runner"}
    assert (len(found["editor"]["tokens"]), found["runner"]["pods"]) == (1, ["job"])
    assert [(each["group"], each["resourceNames"]) for each in found["runner"]["grants"]] == [
        (f"system:serviceaccounts:{home}", ["db"])
    ]


@pytest.mark.slow
def test_all_namespaces_needs_no_other_flag_and_overrides_n(world, access):
    home, prod = world
    result = access("-A", "-n", home, "-o", "json")

    found = {
        each["name"]: each for each in json.loads(result.stdout)["accounts"] if each["namespace"] == home
    }
    assert result.returncode == 0 and found.keys() == {"editor", "runner"}
    assert {each["namespace"] for each in found["runner"]["grants"]} == {prod, ""}


@pytest.mark.slow
def test_an_account_or_a_token_is_told_what_it_can_do(kube, world, access):
    home, prod = world
    token = kube.secret(f"{home}/editor")["token"]
    for result in (access(f"{home}/editor"), access("-f", "-", stdin=token)):
        assert result.returncode == 0 and token not in result.stdout
        assert f"In {prod}, through RoleBinding {prod}/as-user to ClusterRole edit" in result.stdout
        assert "pods/exec" in result.stdout and f"read Secrets in {prod}" in result.stdout

    for arguments, stdin, status, says in (
        (("sa/runner", "-n", home, "--resource", "pods"), "", 1, "No binding lets it reach pods"),
        (("sa/editor", "-n", home, "--resource", "deploy/scale"), "", 0, "deployments.apps/scale"),
        (("sa/editor", "-n", home, "--resource", "users"), "", 1, "No binding lets it reach users"),
        (("secret/gone", "-n", home), "", 1, "The token is dead"),
        (("-f", "-"), Issuer().token(), 2, "another cluster"),
        ((token,), "", 2, "pipe a token"),
        (("--resource", "secrest"), "", 2, "has no secrest"),
        (("--resource", "secrets/db"), "", 2, "--resource-name"),
    ):
        result = access(*arguments, stdin=stdin)
        assert result.returncode == status and says in result.stdout + result.stderr, result
        assert token not in result.stderr
