"""`tokenherd scan`, on a namespace with the usual ways to keep a token."""

import gzip
import json
import os
import pty
import re
import subprocess
from types import SimpleNamespace

import pytest

from tests.support import holders
from tests.support.chart import helm
from tests.support.herd import TOKENHERD, clean_environment, kubeconfig_text, tokenherd
from tests.support.kube import Kube, claims
from tests.support.tokens import Issuer
from tests.support.waiting import eventually
from tokenherd.diagnose.validity import LAST_USED
from tokenherd.inventory.findings import Findings
from tokenherd.model.tokens import LEGACY_INVALID
from tokenherd.sandbox import ReservedPort, Sandbox
from tokenherd.search.files import search_files

HOSTILE = "<script>\x1b[2J"


def scan(kube, *arguments, stdin="", **environment):
    done = tokenherd("scan", *arguments, stdin=stdin, **{"KUBECONFIG": kube.sandbox.kubeconfig} | environment)
    assert "unexpected" not in done.stderr and not re.search(r"eyJ[\w-]{20}|ZXlK", done.stdout + done.stderr)
    return done


def by_holder(done):
    tokens = json.loads(done.stdout)["tokens"]
    return {place["name"]: token for token in tokens for place in token["foundIn"]}


def bind(kube, ns, account, role):
    subjects = [{"kind": "ServiceAccount", "namespace": ns, "name": account}]
    kube.create("RoleBinding", f"{ns}/{account}", roleRef=role, subjects=subjects)


@pytest.fixture(scope="module")
def filled(kube, tmp_path_factory):
    ns = kube.namespace()

    def hold(name, fields):
        kube.create("Secret", f"{ns}/{name}", **fields)

    for name in ("admin", "plain", "deleted", "replaced"):
        kube.create("ServiceAccount", f"{ns}/{name}")
    bind(kube, ns, "admin", {"kind": "ClusterRole", "name": "edit"})
    bind(kube, ns, "plain", {"kind": "ClusterRole", "name": "view"})
    legacy, plain = holders.make_legacy_token(kube, f"{ns}/admin", "old"), kube.mint(f"{ns}/plain")
    hold("argo", holders.argo_cluster(legacy, HOSTILE))
    hold("pull", holders.pull_secret(legacy))
    holders.make_legacy_token(kube, f"{ns}/plain", "retired")
    labels = {LEGACY_INVALID: "2026-01-01", LAST_USED: "2025-12-01"}
    kube.patch("Secret", f"{ns}/retired", {"metadata": {"labels": labels}})
    hold("flux", holders.flux_kubeconfig(kube.mint(f"{ns}/deleted")))
    hold("istio", holders.istio_remote(kube.mint(f"{ns}/replaced")))
    hold("vault", holders.secret(jwt=kube.mint(f"{ns}/plain", audiences=["vault"])))
    hold("anchor", holders.secret())
    bound = kube.mint(f"{ns}/plain", boundObjectRef={"apiVersion": "v1", "kind": "Secret", "name": "anchor"})
    hold("unbound", holders.secret(token=bound))
    hold("cut", holders.secret(token=plain[:-9]))
    hold("foreign", holders.secret(token=Issuer().token(f"{ns}/admin", exp=1)))
    hold("oidc", holders.secret(token=Issuer().sign({"sub": "someone" * 30})))
    applied = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "applied"}, "data": {"a": plain}}
    kube.kubectl("apply", "-n", ns, "-f", "-", stdin=json.dumps(applied))
    chart = tmp_path_factory.mktemp("chart")
    (chart / "templates").mkdir()
    (chart / "Chart.yaml").write_text("{apiVersion: v2, name: it, version: 1.0.0}")
    (chart / "templates/it.yaml").write_text(
        "apiVersion: v1\nkind: Secret\nmetadata: {name: charted}\ndata: {a: {{ b64enc .Values.token }} }"
    )
    done = helm(
        "install", "web", chart, "-n", ns, values={"token": plain}, kubeconfig=kube.sandbox.kubeconfig
    )
    assert done.returncode == 0, done.stderr
    for kind, name in (("ServiceAccount", "deleted"), ("ServiceAccount", "replaced"), ("Secret", "anchor")):
        kube.delete(kind, f"{ns}/{name}")
    kube.create("ServiceAccount", f"{ns}/replaced")
    return SimpleNamespace(ns=ns, legacy=legacy, plain=plain)


def test_each_token_is_judged_once_and_only_by_reading(kube, filled):
    mark = len(kube.requests_logged())
    done = scan(kube, "-n", filled.ns, "-ojson")
    tokens, report = by_holder(done), json.loads(done.stdout)

    alive = ("old", "argo", "pull", "vault", "applied", "charted", "sh.helm.release.v1.web.v1")
    assert {name: (token["state"], token["reason"]) for name, token in tokens.items()} == {
        **dict.fromkeys(alive, ("alive", "Accepted")),
        "retired": ("dead", "MarkedInvalid"),
        "flux": ("dead", "ServiceAccountDeleted"),
        "istio": ("dead", "ServiceAccountReplaced"),
        "unbound": ("dead", "BoundObjectDeleted"),
        "cut": ("dead", "BadSignature"),
        "foreign": ("foreign", "OtherCluster"),
    }
    assert (done.returncode, report["complete"], len(report["tokens"])) == (1, True, 9)
    assert report["tokens"][5] == tokens["old"] == tokens["argo"]
    assert (
        re.fullmatch("legacy-[0-9a-f]{16}", tokens["old"]["tokenID"]) and tokens["old"]["expiresAt"] is None
    )
    assert (tokens["retired"]["lastUsed"], tokens["old"]["lastUsed"]) == ("2025-12-01", None)
    assert tokens["applied"]["tokenID"] == claims(filled.plain)["jti"]
    assert [(place["key"], place.get("holder")) for place in tokens["applied"]["foundIn"]] == [
        ("a", None),
        ("kubectl.kubernetes.io/last-applied-configuration", None),
        ("a", "managed by Helm"),
        ("release", "Helm release web, revision 1"),
    ]
    risks = {(risk["allows"], risk["binding"]) for risk in tokens["old"]["risks"]}
    assert ("read Secrets", f"RoleBinding {filled.ns}/admin") in risks
    assert tokens["applied"]["risks"] == tokens["foreign"]["risks"] == []
    ours = [json.loads(line) for line in kube.requests_logged()[mark:] if "tokenherd-scan" in line]
    assert {(each["verb"], each["user"]["username"]) for each in ours} == {
        ("get", "admin"),
        ("list", "admin"),
    }
    assert LAST_USED not in kube.get("Secret", f"{filled.ns}/old")["metadata"].get("labels", {})


@pytest.mark.slow
def test_the_table_the_terminal_and_the_page_keep_text_as_text(kube, filled):
    table, page = (scan(kube, "-n", filled.ns, *output).stdout for output in ((), ("-ohtml",)))
    screen, ours = pty.openpty()
    environment = clean_environment() | {"KUBECONFIG": str(kube.sandbox.kubeconfig), "TERM": "xterm"}
    with subprocess.Popen([*TOKENHERD, "scan", "-n", filled.ns], stdout=ours, stderr=ours, env=environment):
        shown = b""
        while b"no list of them" not in shown:
            shown += os.read(screen, 2**16)
    os.close(screen)
    os.close(ours)

    assert table.splitlines()[1].startswith("dead") and "No scan can see" in table
    assert f"tokenherd adopt flux -n {filled.ns}" in table and "Istio remote cluster east" in table
    assert b", and found " in shown and b"\x1b[2J" not in shown and "\x1b" not in table + page
    assert "Argo CD cluster &lt;script&gt;" in page and f"RoleBinding {filled.ns}/admin" in page
    assert not re.search("<script|src=|href=", page)


def test_files_and_limits(kube, filled, ns, tmp_path):
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep/ci.env").write_text(f"TOKEN={filled.legacy}\r\n", encoding="utf-16")
    os.mkfifo(tmp_path / "pipe")
    clean = scan(kube, "-n", ns, "-f", tmp_path, "-", "-ojson", stdin=filled.plain)
    assert clean.returncode == 0
    assert {name: token["state"] for name, token in by_holder(clean).items()} == {
        str(tmp_path / "deep/ci.env"): "alive",
        "standard input": "alive",
    }

    kube.create("Secret", f"{ns}/bomb", **holders.secret(a=gzip.compress(bytes(40 * 2**20), 1)))
    limited = scan(kube, "-n", ns)
    kube.delete("Secret", f"{ns}/bomb")  # Other tests search the whole cluster.
    assert limited.returncode == 2 and f"{ns}/bomb, key a: it unpacks to more than" in limited.stdout


def test_a_file_that_cannot_be_examined_is_listed(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "dangling").symlink_to("nothing")
    (tmp_path / "outside").symlink_to(tmp_path.parent)
    findings = Findings()
    search_files(findings, [str(tmp_path)])
    assert [gap.what for gap in findings.gaps] == [f"Folder {tmp_path}/outside", f"File {tmp_path}/loop"]


def test_what_may_not_be_read_is_listed_and_never_clean(kube, filled, ns, tmp_path):
    kube.create("ServiceAccount", f"{ns}/reader")
    token, mine = kube.mint(f"{ns}/reader"), tmp_path / "kubeconfig"
    mine.write_text(kubeconfig_text(kube.sandbox.server, kube.sandbox.ca_pem, token))
    refused = scan(kube, "-n", ns, "-ojson", KUBECONFIG=mine)
    assert (refused.returncode, refused.stdout) == (2, "") and "may not read" in refused.stderr

    kube.create("Role", f"{ns}/it", rules=[{"apiGroups": [""], "resources": ["secrets"], "verbs": ["list"]}])
    bind(kube, ns, "reader", {"kind": "Role", "name": "it"})
    kube.create("Secret", f"{ns}/copy", **holders.secret(token=filled.plain))
    eventually(lambda: kube.allows(token, "list", "secrets", ns), "the right")
    mine.write_text(mine.read_text().replace("    user: it", f"    user: it\n    namespace: {ns}"))
    partly = scan(kube, "-A", "-ojson", KUBECONFIG=mine)

    copy = by_holder(partly)["copy"]
    assert (partly.returncode, copy["state"], copy["reason"]) == (2, "unknown", "Refused")
    assert {gap["what"] for gap in json.loads(partly.stdout)["skipped"]} >= {
        "Secrets in all namespaces",
        "ConfigMaps in all namespaces",
        f"ServiceAccounts in namespace {filled.ns}",
        "roles and bindings, for the risks",
    }


def test_when_it_cannot_look_one_line_says_why(kube, tmp_path):
    with ReservedPort() as port:
        (down := tmp_path / "down").write_text(
            kubeconfig_text(f"https://127.0.0.1:{port}", kube.sandbox.ca_pem, "x")
        )
        cases = {
            "--kubeconfig": (down, "refused"),
            "-n": ("absent", "not exist"),
            "-f": ("absent", "no such file"),
        }
        for flag, (value, cause) in cases.items():
            done = scan(kube, flag, value)
            assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
            assert cause in done.stderr


@pytest.mark.slow
def test_many_tokens_of_another_cluster_are_judged_there(kube, ns, tools, tmp_path):
    with Sandbox(tools, nats=False, controller_manager=False) as other:
        edge = Kube(other)
        for number in range(60):
            edge.create("ServiceAccount", f"default/bot-{number}")
            kube.create(
                "Secret", f"{ns}/{number}", **holders.argo_cluster(edge.mint(f"default/bot-{number}"))
            )
        edge.delete("ServiceAccount", "default/bot-7")
        edge.create("Secret", "default/there", **holders.secret(token=edge.mint("default/bot-1")))
        (renamed := tmp_path / "edge").write_text(
            re.sub(r"\bsandbox\b", "edge", other.kubeconfig.read_text())
        )

        alone = scan(kube, "-n", ns, "-ojson")
        both = scan(kube, "-n", ns, "-ojson", "--cluster", f"edge={other.kubeconfig}")
        contexts = ("--context=sandbox", "--context=edge")
        searched = scan(kube, "-A", "-ojson", *contexts, KUBECONFIG=f"{kube.sandbox.kubeconfig}:{renamed}")

    assert (alone.returncode, {token["state"] for token in by_holder(alone).values()}) == (0, {"foreign"})
    states = {name: (token["state"], token["cluster"]) for name, token in by_holder(both).items()}
    assert states == {str(number): ("dead" if number == 7 else "alive", "edge") for number in range(60)}
    assert by_holder(both)["7"]["advice"].endswith(f"adopt 7 -n {ns} --cluster edge={other.kubeconfig}")
    assert "adopt there -n default --context edge" in by_holder(searched)["there"]["advice"]
