"""The command against a cluster, with kubectl, helm and kustomize doing the installs."""

import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anyio
import pytest

from tests.support.preflight import (
    ALL_VERBS,
    EXAMPLES,
    account,
    binding,
    grant,
    role,
    rule,
    run_preflight,
    thing,
)
from tests.support.waiting import eventually
from tokenherd.cli.preflight import builtin
from tokenherd.model.kinds import RBAC_GROUP
from tokenherd.model.text.yaml import to_yaml
from tokenherd.sandbox import Sandbox
from tokenherd.sandbox.configuration import kubeconfig
from tokenherd.sandbox.tools import ensure_test_tools


class SecondAuthoriser(BaseHTTPRequestHandler):
    """Lets `friend` do anything with ConfigMaps, and `trusted` escalate."""

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        user, asked = review["spec"].get("user"), review["spec"].get("resourceAttributes", {})
        allowed = (user, asked.get("resource")) == ("friend", "configmaps") or (user, asked.get("verb")) == (
            "trusted",
            "escalate",
        )
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review | {"status": {"allowed": allowed}}).encode())

    def log_message(self, *_):
        pass


class Cluster:
    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.table = anyio.run(builtin.generate, str(sandbox.kubeconfig))  # Before any test changes it.
        self.env = {
            "KUBECONFIG": str(sandbox.kubeconfig),
            "PATH": os.pathsep.join(map(str, (sandbox.tools.bin, ensure_test_tools(), os.environ["PATH"]))),
            "HOME": str(sandbox.folder),  # For the caches of kubectl and helm.
        }

    def run(self, *command, stdin="", check=True):
        done = subprocess.run(command, input=stdin, env=self.env, capture_output=True, text=True, check=False)
        assert done.returncode == 0 or not check, done.stderr
        return done

    def apply(self, *objects):
        self.run("kubectl", "apply", "--validate=false", "-f-", stdin=to_yaml(*objects))

    def preflight(self, *arguments, stdin=""):
        return run_preflight(*arguments, stdin=stdin, env=self.env)

    def missing(self, *arguments, objects=()):
        done = self.preflight(*arguments, "-ojson", *(["-f-"] if objects else []), stdin=to_yaml(*objects))
        assert done.returncode in (0, 1), done.stderr
        return {(each["resource"], each["name"], each["verb"]) for each in json.loads(done.stdout)["missing"]}

    def apply_fix(self, *arguments, stdin=""):
        done = self.preflight(*arguments, "--fix", stdin=stdin)
        assert done.returncode == 1, done.stderr
        self.run("kubectl", "apply", "-f-", stdin=done.stdout)

    def new_account(self, namespace):
        """Returns the flag that acts as NAMESPACE/installer."""
        self.apply(thing("Namespace", namespace), thing("ServiceAccount", "installer", namespace))
        token = self.run("kubectl", "create", "token", "installer", "-n", namespace).stdout.strip()
        path = self.sandbox.folder / f"{namespace}.kubeconfig"
        path.write_text(kubeconfig(self.sandbox.server, self.sandbox.ca_pem, token))
        return f"--kubeconfig={path}"


@pytest.fixture(scope="module")
def cluster(tools, tmp_path_factory):
    """Its own, for the second authoriser and the broken API."""
    with ThreadingHTTPServer(("127.0.0.1", 0), SecondAuthoriser) as webhook:
        threading.Thread(target=webhook.serve_forever, args=(0.01,), daemon=True).start()
        config = tmp_path_factory.mktemp("webhook") / "kubeconfig"
        config.write_text(kubeconfig(f"http://127.0.0.1:{webhook.server_port}", "", "unused"))
        flags = [
            "--authorization-mode=Webhook",  # Added after the sandbox's RBAC.
            f"--authorization-webhook-config-file={config}",
            "--authorization-webhook-version=v1",
        ]
        with Sandbox(tools, nats=False, apiserver_flags=flags) as sandbox:
            yield Cluster(sandbox)
        webhook.shutdown()


def test_the_built_in_table_is_that_of_a_new_cluster(cluster):
    def entries(table):
        return table.splitlines()[1:]  # The patch version may differ.

    assert entries(cluster.table) == entries(builtin.TABLE.read_bytes()), f"run python -m {builtin.__name__}"


def test_rbac_is_read_whole_however_small_the_pages(cluster, monkeypatch):
    def read():
        return anyio.run(builtin.generate, str(cluster.sandbox.kubeconfig))

    whole = read()
    monkeypatch.setattr("tokenherd.kube.access.rbac.PAGE_SIZE", 7)
    assert read() == whole


@pytest.mark.slow
def test_the_example_is_refused_then_fixed_then_installed(cluster):
    question = ("-f", EXAMPLES / "app.yaml", "--service-account=shop/deployer")
    install = (
        "kubectl",
        "apply",
        "-nshop",
        "-f",
        EXAMPLES / "app.yaml",
        "--as=system:serviceaccount:shop:deployer",
    )
    cluster.run("kubectl", "apply", "-f", EXAMPLES / "rbac.yaml")

    assert (
        cluster.preflight(*question).stdout
        == run_preflight(*question, "--rbac", EXAMPLES / "rbac.yaml").stdout
    )
    assert "forbidden" in cluster.run(*install, check=False).stderr
    cluster.apply_fix(*question)

    eventually(lambda: cluster.run(*install), "the install")
    assert cluster.preflight(*question).returncode == 0


@pytest.mark.slow
def test_after_the_fix_helm_installs_upgrades_and_uninstalls(cluster):
    as_installer = cluster.new_account("helm")
    chart = EXAMPLES / "chart"
    question = ("--chart", chart, "--release=hi", "--set=service=true", "--service-account=helm/installer")
    assert cluster.missing(*question) >= {
        ("customresourcedefinitions", "", "create"),
        ("greetings", "hi", "patch"),
        ("services", "hi", "get"),
        ("configmaps", "hi-setup", "delete"),
        ("secrets", "", "list"),
    }

    cluster.apply_fix(*question)

    helm = ("helm", as_installer, "-nhelm", "--timeout=20s")
    cluster.run(*helm, "install", "hi", chart, "--set=service=true")
    cluster.run(*helm, "upgrade", "hi", chart, "--set=service=true,greeting=again")
    cluster.run(*helm, "uninstall", "hi")


@pytest.mark.slow
def test_after_the_fix_a_helm_upgrade_deletes_what_the_chart_drops(cluster, tmp_path):
    helm = ("helm", cluster.new_account("drops"), "-ndrops", "--timeout=20s")
    kept = thing("ServiceAccount", "kept", metadata={"annotations": {"helm.sh/resource-policy": "keep"}})
    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("apiVersion: v2\nname: app\nversion: 1.0.0")
    (tmp_path / "templates/stays.yaml").write_text(to_yaml(thing("ConfigMap", "stays")))
    (tmp_path / "templates/old.yaml").write_text(
        to_yaml(binding("old", "view", account("drops", "x"), namespace="drops"), kept)
    )
    cluster.run("helm", "-ndrops", "install", "app", tmp_path)
    (tmp_path / "templates/old.yaml").unlink()
    # The last revision is now a failed one, which no longer has the binding.
    cluster.apply(
        *grant("records", account("drops", "installer"), rule("*", "secrets"), namespace="drops"),
        *grant("look", account("drops", "installer"), rule("get", "configmaps"), namespace="drops"),
    )
    (tmp_path / "templates/new.yaml").write_text(to_yaml(thing("ConfigMap", "new")))
    eventually(
        lambda: '"new" is forbidden' in cluster.run(*helm, "upgrade", "app", tmp_path, check=False).stderr,
        "it",
    )
    question = ("--chart", tmp_path, "--release=app", "--service-account=drops/installer")

    assert {each for each in cluster.missing(*question) if each[0] != "configmaps"} == {
        ("rolebindings", "old", "get"),
        ("rolebindings", "old", "delete"),
    }
    cluster.apply_fix(*question)

    eventually(lambda: cluster.run(*helm, "upgrade", "app", tmp_path), "the upgrade")
    assert "NotFound" in cluster.run("kubectl", "-ndrops", "get", "rolebinding/old", check=False).stderr


def test_one_who_may_not_read_the_release_is_told_what_is_not_counted(cluster):
    question = ("--chart", EXAMPLES / "chart", "--service-account=no-records/installer")
    assert (
        "may not read Helm's release records"
        in cluster.preflight(*question, cluster.new_account("no-records")).stdout
    )


def test_after_the_fix_kubectl_applies_a_typed_list_and_a_placeholder_namespace(cluster):
    kubectl = ("kubectl", cluster.new_account("typed"), "-ntyped")
    typed = {"apiVersion": "v1", "kind": "ConfigMapList", "items": [thing("ConfigMap", "a")]}
    bundle = to_yaml(typed, role("placeholder", metadata={"namespace": "${NAMESPACE}"}))

    cluster.apply_fix("-f-", "--service-account=typed/installer", stdin=bundle)

    eventually(lambda: cluster.run(*kubectl, "apply", "-f-", stdin=bundle), "the install")
    cluster.run(*kubectl, "delete", "-f-", stdin=bundle)


@pytest.mark.parametrize(
    "lingering",
    [
        thing("ConfigMap", "held", metadata={"finalizers": ["example.com/hold"]}),
        pytest.param(thing("Namespace", "lingering"), marks=pytest.mark.slow),
    ],
    ids=lambda each: each["kind"],
)
def test_after_the_fix_kubectl_delete_sees_a_finalizer_go(cluster, tmp_path, lingering):
    namespace, file = f"waits-{lingering['kind'].lower()}", tmp_path / "lingering.yaml"
    kubectl = ("kubectl", cluster.new_account(namespace), f"-n{namespace}", "-f", file)
    file.write_text(to_yaml(lingering))
    cluster.apply_fix("-f", file, f"--service-account={namespace}/installer")
    eventually(lambda: cluster.run(*kubectl, "apply"), "the install")

    command = (*kubectl, "delete", "--timeout=30s", "-v6")
    with subprocess.Popen(command, env=cluster.env, stderr=subprocess.PIPE, text=True) as delete:
        assert any("watch=true" in line and "200 OK" in line for line in delete.stderr)
        release = ("patch", "--type=merge", '-p{"metadata": {"finalizers": null}}')
        cluster.run("kubectl", f"-n{namespace}", "-f", file, *release, check=False)
        delete.communicate()
    assert delete.returncode == 0


def test_kustomize_output_that_brings_its_own_namespace(cluster, tmp_path):
    as_installer = cluster.new_account("kustomize")
    (tmp_path / "namespace.yaml").write_text(to_yaml(thing("Namespace", "brought")))
    (tmp_path / "kustomization.yaml").write_text(
        "namespace: brought\nresources: [namespace.yaml]\nconfigMapGenerator: [{name: app, literals: [a=on]}]"
    )
    rendered = cluster.run("kustomize", "build", tmp_path).stdout

    cluster.apply_fix("-f", "-", "--service-account=kustomize/installer", stdin=rendered)

    eventually(
        lambda: cluster.run("kubectl", as_installer, "apply", "--server-side", "-f-", stdin=rendered), "it"
    )


def test_manifests_that_take_away_the_installers_own_rights(cluster):
    as_installer = cluster.new_account("shrinks")
    own_roles = rule(ALL_VERBS, "roles", [RBAC_GROUP])
    me = account("shrinks", "installer")
    cluster.apply(*grant("own", me, own_roles, rule(ALL_VERBS, "secrets"), namespace="shrinks"))
    bundle = to_yaml(role("own", own_roles, namespace="shrinks"), thing("Secret", "a"))
    question = ("-f-", "--service-account=shrinks/installer", "--confirm")

    assert (
        "overwrite the RBAC that now gives create secrets"
        in cluster.preflight(*question, stdin=bundle).stdout
    )
    cluster.apply_fix(*question, stdin=bundle)

    eventually(lambda: cluster.run("kubectl", as_installer, "apply", "-nshrinks", "-f-", stdin=bundle), "it")


def test_confirm_drops_what_another_authoriser_allows(cluster):
    objects = [thing("ConfigMap", "a"), thing("Secret", "b")]
    assert {each[0] for each in cluster.missing("--user=friend", objects=objects)} == {
        "configmaps",
        "secrets",
    }
    assert {each[0] for each in cluster.missing("--user=friend", "--confirm", objects=objects)} == {"secrets"}


@pytest.mark.parametrize(("user", "missing"), [("friend", {("configmaps", "", "get")}), ("trusted", set())])
def test_another_authoriser_can_allow_escalate_but_its_grants_cannot_be_handed_on(cluster, user, missing):
    cluster.apply(*grant(user, {"kind": "User", "name": user}, rule(ALL_VERBS, "roles", [RBAC_GROUP])))
    wanted = role(f"by-{user}", rule("get", "configmaps"), namespace="default")

    assert cluster.missing(f"--user={user}", "--confirm", objects=[wanted]) == missing

    done = cluster.run("kubectl", "create", f"--as={user}", "-f-", stdin=to_yaml(wanted), check=False)
    assert ("not currently held" in done.stderr, done.returncode) == (bool(missing), len(missing))


@pytest.mark.slow
def test_a_caller_who_may_not_list_rbac_gets_the_same_answer_by_reviews(cluster):
    as_installer, as_auditor = cluster.new_account("blind"), cluster.new_account("auditor")
    cluster.apply(binding("edit", "edit", account("blind", "installer"), namespace="blind"))
    objects = [
        thing("Secret", "a"),
        *grant("b", account("x", "y"), rule("get", "pods nodes"), namespace="blind"),
    ]
    question = ("--service-account=blind/installer",)
    expected = cluster.missing(*question, objects=objects)
    assert ("nodes", "", "get") in expected

    assert cluster.missing(*question, as_installer, objects=objects) == expected

    refused = cluster.preflight(*question, as_auditor, "-f-", stdin=to_yaml(*objects))
    assert refused.returncode == 2
    assert "may neither list RBAC cluster-wide nor create subjectaccessreviews" in refused.stderr
    cluster.apply(binding("auditor", "system:auth-delegator", account("auditor", "installer")))
    assert cluster.missing(*question, as_auditor, objects=objects) == expected
    unreadable = [binding("c", "view", account("x", "y"), namespace="blind")]
    assert ("clusterroles", "view", "bind") in cluster.missing(*question, as_auditor, objects=unreadable)


def test_it_imports_nothing_of_nats_or_opentelemetry(cluster):
    done = run_preflight("-f", EXAMPLES / "app.yaml", "--user=ada", env=cluster.env, python=["-Ximporttime"])

    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 1 and "aiohttp" in imported
    assert not imported & {"nats", "opentelemetry", "kubernetes_asyncio.client.models", "structlog"}


def test_a_broken_aggregated_api_matters_only_to_those_who_use_it(cluster):
    spec = {"group": "down.example.com", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
    spec["service"] = {"namespace": "default", "name": "absent"}
    broken = thing("APIService", "v1.down.example.com", "", "apiregistration.k8s.io/v1", spec=spec)
    user = to_yaml(thing("Gauge", "a", "", "down.example.com/v1"))
    cluster.apply(broken)
    try:
        eventually(
            lambda: "does not answer" in cluster.preflight("-f-", "--user=ada", stdin=user).stderr, "it"
        )
        assert len(cluster.missing("--user=ada", objects=[thing("Secret", "a")])) == 5
    finally:
        cluster.run("kubectl", "delete", "apiservice", "v1.down.example.com")
