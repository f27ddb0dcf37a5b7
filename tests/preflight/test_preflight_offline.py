"""The command with --rbac, which needs no cluster."""

import json
import shlex

import pytest

from tests.support.preflight import EXAMPLES, account, binding, role, rule, run_preflight, thing
from tokenherd.model.text.yaml import to_yaml
from tokenherd.sandbox.tools import ensure_test_tools

RBAC = ("--rbac", EXAMPLES / "rbac.yaml")
DEPLOYER = (*RBAC, "--service-account", "shop/deployer")
APP = ("-f", EXAMPLES / "app.yaml")
GREETING = thing("Greeting", "a", "", "example.com/v1")


def entries(done):
    assert done.returncode in (0, 1), done.stderr
    return {
        (each["namespace"], each["resource"], each["verb"]) for each in json.loads(done.stdout)["missing"]
    }


def test_the_docs_show_what_it_prints(monkeypatch):
    monkeypatch.chdir(EXAMPLES)
    page = (EXAMPLES.parents[1] / "docs" / "preflight.md").read_text()
    command, shown = page.split("\n$ tokenherd preflight ", 1)[1].split("```")[0].split("\n", 1)
    done = run_preflight(*shlex.split(command))
    assert (done.returncode, done.stdout) == (1, shown)


@pytest.mark.parametrize(
    "who", [("--service-account", "shop/deployer"), ("--user", "a: b"), ("--group", "on")]
)
def test_with_its_own_fix_nothing_is_missing(who):
    fix = run_preflight(*APP, *RBAC, *who, "--fix")
    done = run_preflight(*APP, *RBAC, "-", *who, "-o", "json", stdin=fix.stdout)
    assert (fix.returncode, done.returncode, json.loads(done.stdout)) == (
        1,
        0,
        {"allowed": True, "missing": []},
    )


def test_folders_and_several_paths_after_one_flag(tmp_path):
    for name, kind in {
        "a/deep/x.YML": "Node",
        "a/.git/x.yaml": "Nope",
        "a/x.txt": "Nope",
        "b": "ResourceQuota",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(to_yaml(thing(kind, "x")))
    found = entries(run_preflight("-f", tmp_path / "a", tmp_path / "b", *DEPLOYER, "-n", "other", "-ojson"))
    assert {each[:2] for each in found} == {("", "nodes"), ("other", "resourcequotas")}


def test_a_role_from_a_file_aggregates_into_a_built_in_one(tmp_path):
    labels = {"rbac.authorization.k8s.io/aggregate-to-view": "true"}
    more = role("more", rule("get", "greetings", ["example.com"]), metadata={"labels": labels})
    admin = binding("admin", "admin", account("shop", "boss"), namespace="shop")
    (tmp_path / "rbac.yaml").write_text(to_yaml(more, admin))
    question = ("-f-", "--crds", EXAMPLES / "chart/crds", "--rbac", tmp_path, "--service-account=shop/boss")

    found = entries(run_preflight(*question, "-ojson", stdin=to_yaml(GREETING)))

    assert found == {("shop", "greetings", verb) for verb in ("create", "delete", "patch", "update")}


def test_a_manager_watches_everywhere_and_updates_its_owners_finalizers():
    manager = ("--manager", "--owner", "clusterextensions.olm.operatorframework.io/shop")
    assert entries(
        run_preflight("-f-", *DEPLOYER, *manager, "-ojson", stdin=to_yaml(thing("Secret", "a")))
    ) == {
        ("", "secrets", "list"),
        ("", "secrets", "watch"),
        ("", "clusterextensions/finalizers", "update"),
    }


def test_a_chart_takes_values_and_its_faults_are_helms(tmp_path):
    (tmp_path / "my values.yaml").write_text("service: true")
    question, env = (
        ("--chart", EXAMPLES / "chart", *RBAC, "--user=ada", "-ojson"),
        {"PATH": str(ensure_test_tools())},
    )
    service = ("default", "services", "create")

    assert service not in entries(run_preflight(*question, env=env))
    assert service in entries(run_preflight(*question, "--values", tmp_path / "my values.yaml", env=env))
    assert 'release name "--help"' in run_preflight(*question, "--release=--help", env=env).stderr
    assert "needs helm on PATH" in run_preflight(*question, env={"PATH": str(tmp_path)}).stderr


@pytest.mark.parametrize(
    ("arguments", "stdin", "message"),
    [
        ((*APP, *RBAC), "", "name who installs it"),
        ((*APP, *RBAC, "--service-account=deployer"), "", "must be NAMESPACE/NAME"),
        ((*APP, *DEPLOYER, "--confirm"), "", "--confirm asks a cluster"),
        (("-f", "absent.yaml", *DEPLOYER), "", "absent.yaml cannot be read: No such file"),
        (("-f", EXAMPLES / "chart", *DEPLOYER), "", "chart is a Helm chart"),
        (("-f", "/dev/zero", *DEPLOYER), "", "larger than the limit of 128 MiB"),
        (("-f-", *DEPLOYER), "", "no Kubernetes object in standard input"),
        (("-f-", *DEPLOYER), to_yaml(thing("Thing", "a")), "unknown kind Thing in v1"),
        (("-f", "A\x1b[2J\nB", *DEPLOYER), "", r"A\x1b[2J B cannot be read"),
    ],
)
def test_what_it_cannot_answer_is_one_line_and_status_2(arguments, stdin, message):
    done = run_preflight(*arguments, stdin=stdin)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert message in done.stderr
