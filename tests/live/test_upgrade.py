"""An installation of the first release, from git, is upgraded to this code. Only outside behaviour counts."""

import json
import subprocess
import sys

import pytest

from tests.support import upstream
from tests.support.chart import CHART, helm
from tests.support.herd import ROOT, SERVICE_USERS, Herd, tokenherd
from tests.support.kube import Kube, claims, condition, name_of, versions
from tests.support.release import RELEASE, RELEASED_NATS, unpack_release
from tests.support.waiting import eventually
from tokenherd.sandbox import NatsServer, Sandbox, ensure_nats_server

SOURCES = ["managedtoken", "addon", "rbacdefinition", "kubesphere"]
RULES = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder, git = tmp_path_factory.mktemp("released"), ["git", "-C", ROOT]
    if subprocess.run([*git, "cat-file", "-e", RELEASE], capture_output=True).returncode:
        pytest.skip(f"this checkout has no commit {RELEASE}: run git fetch --unshallow")
    unpack_release(folder)
    where = [sys.executable, "-c", "import tokenherd; print(tokenherd.__file__)"]
    assert str(folder) in subprocess.check_output(where, env={"PYTHONPATH": folder / "services"}, text=True)
    return folder


@pytest.fixture
def nats_program(tmp_path):
    """A link, so that the server can be restarted as another version."""
    (link := tmp_path / "nats-server").symlink_to(ensure_nats_server(line=RELEASED_NATS))
    return link


@pytest.fixture
def herd(tools, released, nats_program):
    with Sandbox(tools, nats=False, controller_manager=False, audit_log=True) as sandbox:
        kube = Kube(sandbox)
        kube.install_crd(upstream.addon_crd("v1beta1") + "---\n" + upstream.DEFINITION_CRD)
        install(kube, released / "deploy/chart")
        with Herd(kube, nats=NatsServer(nats_program), TOKENHERD_SOURCES=",".join(SOURCES)) as running:
            yield running


def install(kube, chart):
    command = ("upgrade", "--install", "tokenherd", chart, "--namespace=tokenherd", "--create-namespace")
    done = helm(*command, values={"sources": SOURCES}, kubeconfig=kube.sandbox.kubeconfig)
    assert done.returncode == 0, done.stderr


def declare_every_source(herd, ns):
    kube = herd.kube
    kube.create("Role", f"{ns}/viewer", rules=RULES)
    kube.create("ClusterRole", ns, rules=RULES)
    bindings = [{"role": "viewer"}, {"clusterRole": ns, "clusterWide": True}]
    herd.declare(f"{ns}/app", rules=RULES, bindings=bindings, serviceAccount={"imagePullSecrets": ["pull"]})
    herd.declare(f"{ns}/argo", secret={"format": "argocd", "labels": {"team": "web"}})
    herd.declare(f"{ns}/flux", secret={"format": "flux", "mountPath": "/etc/hub"})
    upstream.make_addon(kube, f"{ns}/addon")
    entry = {
        "name": "robots",
        "subjects": [{"kind": "ServiceAccount", "name": "robot", "namespace": ns}],
        "clusterRoleBindings": [{"clusterRole": ns}],
        "roleBindings": [{"role": "viewer", "namespace": ns}],
    }
    kube.create("RBACDefinition", ns, rbacBindings=[entry])
    kube.create("ServiceAccount", f"{ns}/dashboard", {"annotations": {upstream.ROLE_ANNOTATION: "viewer"}})


def wait_for_every_source(herd, ns):
    """Returns the tokens."""
    for owner in (f"{ns}/addon", f"{ns}/dashboard"):
        herd.told(owner, "rolebinding.created")
    for what in ("rolebinding.created", "clusterrolebinding.created"):
        eventually(
            lambda what=what: (
                ("RBACDefinition", what)
                in {(event["data"]["owner"]["kind"], event["what"]) for event in herd.audit()}
            ),
            f"the definition's {what}",
        )
    eventually(
        lambda: herd.kube.get("ManagedClusterAddOn", f"{ns}/addon")["status"].get("conditions"), "status"
    )
    return [herd.token(f"{ns}/{name}") for name in ("app", "argo", "flux")]


def request(kube, where, what):
    kube.patch("ManagedToken", where, {"metadata": {"annotations": {f"tokenherd.io/{what}": "now"}}})


def statuses(kube, ns):
    """Without the conditions that the release did not have."""
    owners = kube.list("ManagedToken", ns) + kube.list("ManagedClusterAddOn", ns)
    return {
        name_of(owner): owner["status"]
        | {"conditions": [condition(owner, kind) for kind in ("Ready", "TokenInfrastructureReady")]}
        for owner in owners
    }


@pytest.mark.parametrize(
    "rolling", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["queued", "rolling"]
)
def test_an_upgrade_replaces_nothing_and_loses_no_work_timer_or_history(
    herd, released, nats_program, rolling
):
    kube, old = herd.kube, {"PYTHONPATH": released / "services"}
    calm, busy = kube.namespace(), kube.namespace()
    watcher, reconciler = herd.start(**old)
    declare_every_source(herd, calm)
    upstream.make_addon(kube, f"{busy}/addon")
    herd.declare(f"{busy}/deleted")
    herd.declare(f"{busy}/revoked")
    kube.create("ServiceAccount", f"{busy}/theirs")
    guest = herd.ready(f"{busy}/guest", serviceAccount={"name": "theirs", "create": False})
    overlapping = herd.ready(f"{busy}/rotated", token={"overlap": "8s"})
    deleted, revoked = herd.token(f"{busy}/deleted"), herd.token(f"{busy}/revoked")
    account = herd.told(f"{busy}/addon", "serviceaccount.created")["object"]["uid"]
    tokens = wait_for_every_source(herd, calm)

    request(kube, f"{busy}/rotated", "rotate")
    rotated = herd.token(f"{busy}/rotated", other_than=overlapping)
    assert reconciler.stop() == 0
    assert kube.accepts(overlapping), "its end is still a pending timer"
    objects, before, events = versions(kube.managed(calm)), statuses(kube, calm), herd.audit()
    mark = len(kube.requests_logged())

    request(kube, f"{busy}/revoked", "revoke")
    kube.delete("ManagedToken", f"{busy}/deleted")
    last_queued = herd.bus.stream("TOKENHERD_WORK").state.last_seq
    kube.delete("ServiceAccount", f"{busy}/addon-agent")
    eventually(
        lambda: herd.bus.messages("TOKENHERD_WORK", f"*.*.*.*.*.{busy}.addon", last_queued), "the queue"
    )

    install(kube, CHART)
    nats_program.unlink()
    nats_program.symlink_to(kube.sandbox.tools.nats_server)
    herd.nats.restart()
    if rolling:  # The old reconciler takes the new watcher's first resync, and then both share the queues.
        reconciler = herd.start("reconciler", **old)
        herd.start("watcher", "watcher")  # As in the chart: the old one, which has no lease, stops last.
        kube.delete("ServiceAccount", f"{busy}/theirs")
        kube.create("ServiceAccount", f"{busy}/theirs")
        guest = herd.token(f"{busy}/guest", other_than=guest)
        assert watcher.stop() == 0
        herd.settle(old_timers=True)
        herd.start("reconciler")
        assert reconciler.stop() == 0
    else:
        assert watcher.stop() == 0
        last_queued = herd.bus.stream("TOKENHERD_WORK").state.last_seq
        herd.start()

    kube.delete("ServiceAccount", f"{busy}/theirs")
    kube.create("ServiceAccount", f"{busy}/theirs")
    herd.token(f"{busy}/guest", other_than=guest)
    successor = herd.token(f"{busy}/revoked", other_than=revoked)
    for name, token in (("revoked", revoked), ("deleted", deleted), ("rotated", overlapping)):
        herd.told(f"{busy}/{name}", "token.revoked", tokenID=claims(token)["jti"])
        assert not kube.accepts(token)
    herd.told(f"{busy}/addon", "serviceaccount.replaced", previousUID=account)
    herd.settle(old_timers=True)
    if not rolling:  # The release's timers stay in the queues until they fall due or are replaced.
        queues = [f"tokenherd.work.{queue}.>" for queue in ("urgent", "bulk")]
        eventually(
            lambda: not any(herd.bus.messages("TOKENHERD_WORK", queue, last_queued) for queue in queues),
            "every newer request to be done",
        )

    assert wait_for_every_source(herd, calm) == tokens and herd.token(f"{busy}/rotated") == rotated
    assert all(map(kube.accepts, (*tokens, rotated, successor)))
    assert versions(kube.managed(calm)) == objects
    assert all(before[name].items() <= status.items() for name, status in statuses(kube, calm).items())
    assert not [
        f"{asked['verb']} {asked['requestURI']}"
        for asked in herd.requests(mark)[0]
        if asked["verb"] not in ("get", "list", "watch")
        and asked["user"]["username"].startswith(SERVICE_USERS)
        and calm in asked["requestURI"]
        and asked["objectRef"].get("subresource") != "status"
    ]
    settings = herd.environment | {"KUBECONFIG": kube.sandbox.kubeconfig, "NATS_URL": herd.nats.url}
    planned = tokenherd("plan", "-ojson", **settings)
    # A status may still lack a new condition, if the old reconciler was the last to see its owner.
    pending = {change["object"]["kind"] for change in json.loads(planned.stdout)["changes"]}
    assert pending <= {"ManagedToken", "ManagedClusterAddOn"}, planned.stdout

    assert herd.audit()[: len(events)] == events
    assert {event["data"]["owner"]["namespace"] for event in herd.audit()[len(events) :]} == {busy}
    history = json.loads(tokenherd("history", "rotated", "-n", busy, "-ojson", **settings).stdout)
    assert history["complete"], history["caveats"]
    assert [event["id"] for event in history["events"]] == [e["id"] for e in herd.audit(f"{busy}/rotated")]
    assert {token["tokenID"] for token in history["tokens"]} == {
        claims(t)["jti"] for t in (overlapping, rotated)
    }
