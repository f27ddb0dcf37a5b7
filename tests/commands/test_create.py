"""`tokenherd create`, and the habits of kubectl on a real cluster."""

import os
import subprocess
import sys
import time
import tomllib

import pytest
import yaml

from tests.support.guard import allow
from tests.support.guides import write_program
from tests.support.herd import ROOT
from tests.support.kube import claims
from tokenherd.cli.create.spec import Request, manifest
from tokenherd.model.events.types import instant_of


def test_it_waits_for_a_token_with_just_those_rights(tokenherd, kube, ns):
    done = tokenherd("create", "app", "-n", ns, "--verb=get,patch", "--resource=deploy,pods/log", "-l", "a=b")

    assert done.status == 0 and f"tokenherd kubeconfig app -n {ns}" in done.out
    token = kube.secret(f"{ns}/app-token")["token"]
    assert token not in done.out + done.err
    assert kube.allows(token, "patch", "deployments", ns, "apps")
    assert not kube.allows(token, "delete", "deployments", ns, "apps") and not kube.allows(
        token, "get", "pods", ns
    )

    assert tokenherd("status", "-n", ns, "-l", "a=b", "-o", "name").out == "managedtoken.tokenherd.io/app\n"
    assert tokenherd("status", "-n", ns, "-l", "a=c", "-o", "yaml").out == "[]\n"
    assert claims(token)["jti"] in tokenherd("-n", ns, "status", "mtok", "app", "-o", "wide").out
    assert tokenherd("status", "other", "-n", ns).status == 2
    assert tokenherd("rotate", "mtok", "app", "-n", ns, "-o", "name").out == "managedtoken.tokenherd.io/app\n"
    assert "add --yes" in tokenherd("revoke", "mtok", "-l", "a=b", "-n", ns).err
    events = list(yaml.safe_load_all(tokenherd("audit", "-n", ns, "-t", "token.issued", "-o", "yaml").out))
    assert events[0]["data"]["tokenID"] == claims(token)["jti"]
    assert "already exists" in tokenherd("create", "app", "-n", ns).err


def test_one_token_lasts_as_long_as_the_access(tokenherd, kube, ns):
    done = tokenherd("create", "app", "-n", ns, "--clusterrole=veiw", "--for=3d", "-o", "json")

    end = instant_of(done.json["spec"]["expiresAt"]).timestamp()
    assert abs(end - time.time() - 3 * 86400) < 60
    assert end - 60 < claims(kube.secret(f"{ns}/app-token")["token"])["exp"] <= end
    assert "veiw" in done.err


def test_a_dry_run_creates_nothing_and_on_the_client_needs_no_cluster(tokenherd, kube, ns):
    flags = ["--role=r", "--verb=get", "--resource=pods,deployments", "--namespaces=a,b", "-n", ns]

    printed = tokenherd("create", "--dry-run", "app", *flags, "-o", "yaml", KUBECONFIG="/nowhere").out

    rules = [
        {"apiGroups": [group], "resources": [resource], "verbs": ["get"]}
        for group, resource in (("", "pods"), ("apps", "deployments"))
    ]
    assert yaml.safe_load(printed)["spec"] == {
        "bindings": [{"role": "r", "namespaces": ["a", "b"]}, {"rules": rules, "namespaces": ["a", "b"]}]
    }
    kube.kubectl("create", "--dry-run=server", "-f", "-", stdin=printed)
    assert "server dry run" in tokenherd("create", "app", *flags, "--dry-run=server").out
    assert "--for" in tokenherd("create", "app", "-n", ns, "--for=").err
    assert kube.list("ManagedToken", ns) == []


def test_it_says_why_a_token_is_not_ready(tokenherd, kube, ns):
    kube.create("Secret", f"{ns}/app-token")

    done = tokenherd("create", "app", "-n", ns, "--timeout=1s")

    assert done.status == 1 and "stays in place" in done.err and "kubeconfig" not in done.out


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--verb get", "go together"),
        ("--verb get --resource deploymnets", "did you mean deployments?"),
        ("--role r --cluster-wide", "not a --role"),
        ("--namespaces a", "say what to grant"),
        ("--for soon", "--for: 'soon' is not a duration"),
        ("--until 2020-01-01", "ended already"),
        ("--until 2999-01-01", "within 100 years"),
        ("--until 2090-01-01T10:00", "no time zone"),
        ("--lifetime 1m", "from 10m"),
        ("--labels team", "KEY=VALUE"),
        ("--server http://plain", "https://"),
        ("--as nobody", "forbidden"),
        ("--as-group admins", "need --as"),
    ],
)
def test_a_mistake_is_named_and_creates_nothing(flags, said, tokenherd, kube):
    done = tokenherd("create", "mistaken", *flags.split())

    assert done.status == 2 and said in done.err
    assert not kube.get("ManagedToken", "default/mistaken")


@pytest.mark.parametrize(
    ("span", "lifetime"), [("1m", "10m"), ("90m", "1h30m"), ("8h", "8h"), ("3d", "72h"), ("900d", "8760h")]
)
def test_the_lifetime_covers_the_access_as_far_as_a_token_can(span, lifetime):
    assert manifest(Request(name="a", span=span), (), 1e9 + 0.3)["spec"]["token"] == {"lifetime": lifetime}


def test_as_is_judged_by_that_users_rights(tokenherd, herd, kube, ns):
    herd.ready(f"{ns}/app")
    allow(kube, "viewer", (ns, "list", "managedtokens.tokenherd.io"))

    assert tokenherd("status", "-n", ns, "--as", "viewer").status == 0
    for command in (
        "rotate app",
        "kubeconfig app",
        "token app",
        "check secret/app-token",
        "status -A",
        "plan",
    ):
        scope = [] if command in ("plan", "status -A") else ["-n", ns]
        assert 'User "viewer" cannot' in tokenherd(*command.split(), *scope, "--as", "viewer").err, command


@pytest.mark.slow
def test_real_kubectl_runs_and_completes_the_plug_in_and_bash_completes(
    herd, kube, ns, environment, tmp_path
):
    herd.ready(f"{ns}/deployer")
    for name, entry in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"].items():
        module, function = entry.split(":")
        write_program(tmp_path, name, f'exec {sys.executable} -c "from {module} import *; {function}()" "$@"')
    path = os.pathsep.join((str(tmp_path), str(kube.sandbox.tools.bin), os.defpath))

    def shell(script):
        return subprocess.check_output(["bash", "-c", script], env=environment | {"PATH": path}, text=True)

    assert shell(f"kubectl tokenherd -n {ns} status -o name") == "managedtoken.tokenherd.io/deployer\n"
    assert "Usage: kubectl tokenherd rotate" in shell("kubectl tokenherd rotate --help")
    assert shell(f"kubectl __complete tokenherd rotate -n {ns} ''").split()[:-1] == ["deployer"]
    offered = shell(
        "source <(tokenherd completion bash); "
        'try() { COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); '
        "_tokenherd_completion tokenherd; echo $COMPREPLY; }; "
        f"try tokenherd status -n {ns[:-1]}; try tokenherd token --context s; try tokenherd status -o w"
    )
    assert offered.split() == [ns, "sandbox", "wide"]
