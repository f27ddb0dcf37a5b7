"""Rotating, revoking and disabling, and the overview, through the command line."""

import json
import os
import pty
import re
import subprocess

import pytest

from tests.support import upstream
from tests.support.faults import age_token, refusing
from tests.support.herd import TOKENHERD, Herd, clean_environment, kubeconfig_text, tokenherd
from tests.support.kube import claims, condition
from tests.support.waiting import eventually

SOURCES = "managedtoken,addon,rbacdefinition,kubesphere"


@pytest.fixture(scope="module")
def herd(kube):
    kube.install_crd(upstream.addon_crd("v1beta1") + "---\n" + upstream.DEFINITION_CRD)
    with Herd(kube, TOKENHERD_SOURCES=SOURCES) as running:
        running.start()
        yield running
    for crd in (upstream.ADDONS, upstream.DEFINITIONS):
        kube.remove_crd(crd)


@pytest.fixture
def cli(kube, ns):
    return lambda *arguments, **more: tokenherd(
        *arguments, "-n", ns, **{"KUBECONFIG": kube.sandbox.kubeconfig, **more}
    )


def jti(token):
    return claims(token)["jti"]


def test_rotate_then_revoke_one_then_revoke_all(herd, kube, ns, cli):
    first, neighbours = herd.ready(f"{ns}/app"), herd.ready(f"{ns}/other", serviceAccount={"name": "app"})
    uid = kube.uid("ServiceAccount", f"{ns}/app")

    rotated = cli("rotate", "app")
    second = kube.secret(f"{ns}/app-token")["token"]
    assert (rotated.returncode, rotated.stderr) == (0, "")
    assert (
        f"The new token is {jti(second)}" in rotated.stdout and f"{jti(first)} works until" in rotated.stdout
    )
    cli("rotate", "app")
    third = kube.secret(f"{ns}/app-token")["token"]

    one = cli("revoke", "app", "--token-id", f"JTI={jti(first)}")
    assert f"Killed 1 token: {jti(first)}. The token is still {jti(third)}" in one.stdout
    assert [kube.accepts(token) for token in (first, second, third)] == [False, True, True]

    (result,) = json.loads(cli("revoke", "app", "-o", "json").stdout)
    fourth = kube.secret(f"{ns}/app-token")["token"]
    assert (result["tokenID"], set(result["killedTokenIDs"])) == (jti(fourth), {jti(second), jti(third)})
    assert [kube.accepts(token) for token in (second, third, fourth, neighbours)] == [
        False,
        False,
        True,
        True,
    ]
    assert kube.uid("ServiceAccount", f"{ns}/app") == uid
    story = herd.story(f"{ns}/app")
    assert story.count(("token.revoked", "RevocationRequested")) == 3 and "token.invalidated" not in dict(
        story
    )


@pytest.mark.slow
def test_revoking_the_current_token_by_id_brings_another_and_an_unknown_id_is_no_success(herd, kube, ns, cli):
    first = herd.ready(f"{ns}/app")

    assert cli("revoke", "app", "--token-id", jti(first)).returncode == 0
    second = herd.token(f"{ns}/app", other_than=first)

    assert (kube.accepts(first), kube.accepts(second)) == (False, True)
    unknown = cli("revoke", "app", "--token-id", second)
    assert (
        unknown.returncode == 1
        and f"It has: {jti(second)}" in unknown.stdout
        and second not in unknown.stdout
    )


@pytest.mark.slow
def test_revoke_kills_even_when_no_new_token_can_be_had(herd, kube, ns, cli):
    token = herd.ready(f"{ns}/app")

    with refusing(kube, ns, "serviceaccounts/token"):
        result = cli("revoke", "app")

        assert not kube.accepts(token)
        assert "Killed 1 token" in result.stdout and "It is not ready: Forbidden" in result.stdout
    assert kube.accepts(herd.token(f"{ns}/app", other_than=token))


@pytest.mark.slow
def test_a_revocation_that_is_refused_is_not_called_done(herd, kube, ns, cli):
    token = herd.ready(f"{ns}/app")

    with refusing(kube, ns, "secrets", operations=["DELETE"]):
        result = cli("revoke", "app", "--timeout", "2s")

        assert result.returncode == 1 and "Not done yet" in result.stdout and kube.accepts(token)
    eventually(lambda: not kube.accepts(token), "the standing request to be carried out")


@pytest.mark.parametrize(
    ("resource", "verb", "warning"),
    [("secrets", "list", "can read its own Secret"), ("serviceaccounts/token", "create", "can mint tokens")],
)
@pytest.mark.slow
def test_it_warns_when_a_thief_can_take_the_next_token(
    herd, kube, ns, cli, tmp_path, resource, verb, warning
):
    herd.ready(f"{ns}/app", rules=[{"apiGroups": [""], "resources": [resource], "verbs": [verb]}])
    rights = [
        {
            "apiGroups": ["", "tokenherd.io"],
            "resources": ["secrets", "managedtokens"],
            "verbs": ["get", "patch"],
        }
    ]
    responder = herd.ready(f"{ns}/responder", rules=rights)
    (tmp_path / "config").write_text(kubeconfig_text(kube.sandbox.server, kube.sandbox.ca_pem, responder))

    assert warning in cli("rotate", "app").stderr
    assert warning in cli("revoke", "app", KUBECONFIG=tmp_path / "config").stderr


@pytest.mark.slow
def test_disable_holds_against_gitops_and_enable_undoes_it(herd, kube, ns, cli):
    manifest = {
        "apiVersion": "tokenherd.io/v1alpha1",
        "kind": "ManagedToken",
        "metadata": {"name": "app"},
        "spec": {},
    }
    sync = ("apply", "-n", ns, "-f", "-", "--server-side", "--force-conflicts", "--field-manager=gitops")
    kube.kubectl(*sync, stdin=json.dumps(manifest))
    token = herd.token(f"{ns}/app")

    assert cli("disable", "app").stdout == f"{ns}/app: Killed 1 token: {jti(token)}. It is disabled.\n"

    kube.kubectl(*sync, stdin=json.dumps(manifest))
    herd.wait_for(f"{ns}/app", "Disabled")
    assert (
        kube.secret(f"{ns}/app-token")["token"] == token and not kube.accepts(token) and not kube.anchors(ns)
    )
    assert cli("rotate", "app").returncode == 1
    assert cli("enable", "app").returncode == 0
    assert kube.accepts(kube.secret(f"{ns}/app-token")["token"])
    assert herd.story(ns, since=3) == [
        ("token.revoked", "Disabled"),
        ("secret.updated", "Enabled"),
        ("token.issued", "Enabled"),
    ]


@pytest.mark.slow
def test_bulk_commands_ask_first_and_spare_tokenherds_own_credentials(herd, kube, ns, cli):
    for name, team in (("a", "x"), ("b", "x"), ("c", "y")):
        kube.create("ManagedToken", f"{ns}/{name}", {"labels": {"team": team}})
    label = {"labels": {"tokenherd.io/cluster": "edge"}}
    herd.declare(f"{ns}/own", cluster="edge", secret=label)
    herd.declare(f"{ns}/posing", secret=label)
    tokens = [herd.token(f"{ns}/{name}") for name in ("a", "b", "c", "posing")]

    def answering(answer):
        master, terminal = pty.openpty()
        os.write(master, answer)
        environment = clean_environment() | {"KUBECONFIG": str(kube.sandbox.kubeconfig)}
        command = [*TOKENHERD, "revoke", "-n", ns, "-l", "team=x"]
        result = subprocess.run(command, stdin=terminal, capture_output=True, text=True, env=environment)
        os.close(master), os.close(terminal)
        return result

    assert "add --yes" in cli("revoke", "--all").stderr
    assert f"revoke 2 ManagedTokens ({ns}/a, {ns}/b)" in answering(b"n\n").stderr
    assert all(map(kube.accepts, tokens))
    assert answering(b"y\n").returncode == 0
    assert list(map(kube.accepts, tokens)) == [False, False, True, True]
    assert f"Skipping {ns}/own" in cli("disable", "--all", "--yes").stderr
    assert list(map(kube.accepts, tokens)) == [False] * 4
    assert "disabled" not in kube.get("ManagedToken", f"{ns}/own")["spec"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["revoke"], "say what to revoke"),
        (["revoke", "-l", ""], "say what to revoke"),
        (["revoke", "app", "--token-id", ""], "--token-id takes an id"),
        (["rotate", "absent"], "there is no ManagedToken named absent in"),
        (["disable", "-l", "a b c", "--yes"], "unable to parse requirement"),
    ],
)
def test_a_bad_command_changes_nothing_and_says_why(herd, cli, arguments, cause):
    result = cli(*arguments)

    assert (result.returncode, result.stderr.count("\n")) == (2, 1) and cause in result.stderr


@pytest.mark.slow
def test_status_lists_every_source_worst_first_even_with_tokenherd_down(herd, kube, ns, cli):
    herd.ready(f"{ns}/fine")
    herd.ready(f"{ns}/soon", token={"lifetime": "1h"})
    herd.declare(f"{ns}/off", disabled=True)
    herd.declare(f"{ns}/waiting", serviceAccount={"create": False})
    upstream.make_addon(kube, f"{ns}/addon")
    upstream.make_addon(kube, f"{ns}/not-ours", driver="csr")
    kube.create("ServiceAccount", f"{ns}/annotated", {"annotations": {upstream.ROLE_ANNOTATION: "absent"}})
    kube.create("RBACDefinition", ns, rbacBindings=[])
    herd.settle()
    herd.stop()
    herd.declare(f"{ns}/unseen")
    past = {"expiresAt": "2020-01-01T00:00:00Z", "renewAt": "2020-01-01T00:00:00Z"}
    kube.patch("ManagedToken", f"{ns}/fine", {"status": past}, "/status")

    result = cli("status", TOKENHERD_SOURCES=SOURCES)
    assert "Is tokenherd running?" in cli("rotate", "soon", "--timeout", "0s").stdout
    herd.start()

    assert result.returncode == 1
    assert [line.split()[2:6] for line in re.sub(r" 5\dm ", " 59m ", result.stdout).splitlines()] == [
        ["NAME", "STATE", "TOKEN", "DETAIL"],
        ["fine", "Expired", "expired", "Its"],
        ["waiting", "Failing", "-", "ServiceAccountNotFound:"],
        ["annotated", "Failing", "-", "RoleNotFound:"],
        ["unseen", "Pending", "-", "tokenherd"],
        ["off", "Disabled", "-", "Disabled:"],
        ["addon", "Ready", "-", "-"],
        [ns, "Ready", "-", "-"],
        ["soon", "Ready", "59m", "-"],
    ]


@pytest.mark.slow
def test_status_follows_changes(herd, kube, ns, cli):
    assert "-A looks in every namespace" in cli("status").stderr
    token = herd.ready(f"{ns}/app")
    environment = clean_environment() | {"KUBECONFIG": str(kube.sandbox.kubeconfig)}
    command = [*TOKENHERD, "status", "-n", ns, "--watch", "-o", "json"]

    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as watching:
        try:
            assert json.loads(watching.stdout.readline())["tokenID"] == jti(token)
            kube.delete("ManagedToken", f"{ns}/app")
            assert json.loads(watching.stdout.readline())["state"] == "Deleted"
        finally:
            watching.terminate()


@pytest.mark.slow
def test_in_a_pipe_later_lines_keep_to_the_columns(herd, kube, ns):
    for name in ("a", "a-longer-name"):
        herd.ready(f"{ns}/{name}")
    environment = clean_environment() | {"KUBECONFIG": str(kube.sandbox.kubeconfig)}
    command = [*TOKENHERD, "status", "-n", ns, "-w"]

    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment, text=True) as watching:
        try:
            headers, *_ = (watching.stdout.readline() for _ in range(3))
            kube.delete("ManagedToken", f"{ns}/a")
            assert watching.stdout.readline().index("Deleted") == headers.index("STATE")
        finally:
            watching.terminate()


@pytest.mark.slow
def test_an_overdue_token_is_reported_then_expires_then_recovers(herd, kube, ns, cli):
    token = herd.ready(f"{ns}/app", token={"lifetime": "10m"})
    herd.stop("reconciler")
    age_token(kube, f"{ns}/app-token", 500)

    with refusing(kube, ns, "serviceaccounts/token"):
        herd.start("reconciler")
        herd.told(ns, "token.expiring", tokenID=jti(token))
        herd.settle()
        owner = kube.get("ManagedToken", f"{ns}/app")
        assert (condition(owner)["status"], condition(owner, "RenewalOverdue")["reason"]) == (
            "True",
            "Expiring",
        )
        assert ("Warning", "RenewalOverdue") in [
            (event["type"], event["reason"]) for event in kube.list("Event", ns)
        ]
        assert kube.accepts(token) and "Overdue" in cli("status").stdout

        herd.stop("reconciler")
        age_token(kube, f"{ns}/app-token", 100)
        herd.start("reconciler")
        owner = herd.wait_for(f"{ns}/app", "Forbidden")
        assert condition(owner, "RenewalOverdue")["reason"] == "Expired"

    herd.token(f"{ns}/app", other_than=token)
    assert not condition(kube.get("ManagedToken", f"{ns}/app"), "RenewalOverdue")
    assert [what for what, _ in herd.story(ns)].count("token.expiring") == 1
