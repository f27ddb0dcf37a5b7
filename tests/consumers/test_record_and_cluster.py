"""Commands that must not call things fine while the cluster says otherwise."""

import json

import pytest

from tests.consumers.events import made_up, subject_of
from tests.support.bus import BusClient
from tests.support.herd import kubeconfig_text
from tests.support.kube import claims
from tests.support.waiting import eventually
from tokenherd.bus.streams import AUDIT
from tokenherd.cli.control.warnings import remaining_tokens
from tokenherd.kube.auth.kubeconfig import load_config
from tokenherd.kube.client import Cluster
from tokenherd.kube.http.transport import Transport
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.sandbox import NatsServer, ReservedPort


def jti(token):
    return claims(token)["jti"]


def states(history):
    return {token["tokenID"]: token["state"] for token in history["tokens"]}


@pytest.fixture
def as_someone(herd, kube, ns, tmp_path):
    """A kubeconfig with these verbs on the namespace's ManagedTokens, and nothing else."""

    def make(*verbs):
        rule = {"apiGroups": ["tokenherd.io"], "resources": ["managedtokens"], "verbs": list(verbs)}
        token = herd.ready(f"{ns}/responder", rules=[rule])
        eventually(lambda: kube.allows(token, "get", "managedtokens", ns, "tokenherd.io"), "the grant")
        (tmp_path / "theirs").write_text(kubeconfig_text(kube.sandbox.server, kube.sandbox.ca_pem, token))
        return tmp_path / "theirs"

    return make


@pytest.fixture
def older_copy(herd, tools):
    """Another NATS, which holds the audit stream as it is when this is called."""
    with NatsServer(tools.nats_server) as server, BusClient(server.url) as bus:

        def take():
            herd.settle()
            bus.call(lambda js: js.add_stream(name=AUDIT, subjects=["tokenherd.audit.>"]))
            for message in herd.bus.messages(AUDIT):
                bus.publish(message.subject, message.data)
            return server.url

        yield take


def test_history_from_an_older_copy_of_nats(herd, ns, tokenherd, older_copy, as_someone):
    theirs = as_someone("get")
    first = herd.ready(f"{ns}/app", bindings=[{"clusterRole": "view"}])
    old = older_copy()
    herd.edit(f"{ns}/app", bindings=[])
    tokenherd("revoke", f"{ns}/app")
    second = herd.token(f"{ns}/app", other_than=first)

    whole = tokenherd("history", f"{ns}/app", "-ojson").json
    assert (whole["complete"], whole["unchecked"], whole["checkedAgainst"]) == (
        True,
        [],
        herd.kube.sandbox.server,
    )
    found = tokenherd("history", f"{ns}/app", "-ojson", NATS_URL=old).json
    assert states(found) == {jti(first): "invalidated", jti(second): "alive"} and not found["complete"]
    assert "RoleBinding" in found["caveats"][0]
    by_status = tokenherd("history", f"{ns}/app", "-ojson", NATS_URL=old, KUBECONFIG=theirs).json
    assert states(by_status) == states(found) and "status stood in" in by_status["unchecked"][-1]
    past = tokenherd("history", f"{ns}/app", "-ojson", "--at", found["events"][-1]["time"], NATS_URL=old).json
    assert states(past) == {jti(first): "alive"} and not past["complete"]


def test_history_says_that_a_revoked_token_works_again(herd, kube, ns, tokenherd):
    token = herd.ready(f"{ns}/app")
    herd.told(f"{ns}/app", "token.issued")
    # What a restore of etcd leaves: the revocation's event, and the anchor.
    issued = next(event for event in herd.audit(f"{ns}/app") if event["what"] == "token.issued")
    revoked = made_up(
        "token.revoked", issued["time"], ns, "app", tokenID=jti(token), object=issued["data"]["object"]
    )
    herd.bus.publish(subject_of(revoked), revoked)

    out = tokenherd("history", f"{ns}/app").out

    assert f"{jti(token)} alive until" in out and f"{jti(token)} was revoked and works again" in out


def test_history_without_its_cluster_answers_and_says_so(herd, kube, ns, tokenherd, tmp_path):
    for what, more in (("serviceaccount.created", {}), ("token.issued", {"tokenID": "t1"})):
        event = made_up(what, "2026-01-01T00:00:00Z", ns, **more)
        herd.bus.publish(subject_of(event), event)

    with ReservedPort() as port:
        (tmp_path / "down").write_text(kubeconfig_text(f"https://127.0.0.1:{port}", kube.sandbox.ca_pem, "t"))
        for kubeconfig, cause in ((None, "no kubeconfig"), (tmp_path / "down", "cannot reach")):
            found = tokenherd("history", f"{ns}/deployer", "-ojson", KUBECONFIG=kubeconfig).json
            assert states(found) == {"t1": "alive"} and cause in found["unchecked"][0]
    elsewhere = tokenherd("history", f"{ns}/deployer", "-ojson").json
    assert states(elsewhere) == {"t1": "unknown"} and "another cluster" in elsewhere["caveats"][0]


def test_history_names_another_cluster_once(herd, ns, tokenherd):
    event = made_up("serviceaccount.created", "2026-01-01T00:00:00Z", ns, object={"cluster": "edge"})
    herd.bus.publish(subject_of(event), event)

    (unchecked,) = tokenherd("history", f"{ns}/deployer", "-ojson").json["unchecked"]

    assert unchecked.startswith("ServiceAccount ci/bot on the cluster edge: ")


@pytest.mark.anyio
async def test_a_revocations_warning_names_another_cluster_once(kube, ns):
    owner = Snapshot(Ref(LOCAL, "ManagedToken", ns, "app"), "", "", fields={"spec": {"cluster": "edge"}})

    async with Transport(load_config(str(kube.sandbox.kubeconfig))) as transport:
        warnings = await remaining_tokens(Cluster(LOCAL, transport), [owner])

    account = f"ServiceAccount {ns}/app on the cluster edge"
    assert warnings == {owner.ref: [f"did not look for legacy tokens of {account}"]}


def test_revoke_and_disable_name_the_tokens_that_live_on(herd, kube, ns, tokenherd, as_someone):
    far = kube.namespace()
    herd.ready(f"{ns}/app")
    assert "warning" not in tokenherd("revoke", f"{ns}/app").err
    herd.ready(f"{ns}/near", serviceAccount={"name": "app"})
    herd.ready(f"{far}/far", serviceAccount={"name": "app", "namespace": ns})
    metadata = {"annotations": {"kubernetes.io/service-account.name": "app"}}
    kube.create("Secret", f"{ns}/by-hand", metadata, type="kubernetes.io/service-account-token")

    limited = tokenherd("revoke", f"{ns}/app", KUBECONFIG=as_someone("get", "list", "patch")).err
    assert f"tokens of {ns}/near. " in limited and "in other namespaces" in limited
    assert f"could not check whether ServiceAccount {ns}/app has legacy tokens" in limited
    for verb in ("revoke", "disable"):
        (result,) = json.loads(tokenherd(verb, f"{ns}/app", "-ojson").out)
        owners, legacy = result["warnings"]
        assert f"{ns}/near" in owners and f"{far}/far" in owners and "Secrets by-hand" in legacy
