"""Secrets with chosen keys and types, adopted Secrets, PushSecrets, and the address for outsiders."""

import base64
import json

import pytest
import yaml
from msgspec.structs import replace

from tests.support.planner import Simulation
from tokenherd.model.objects import Endpoint
from tokenherd.model.secret_keys import token_at
from tokenherd.model.tokens import DELIVERY, LEGACY_TYPE, delivery_in
from tokenherd.planning.lookups import AddressRefusesTokens, CouldInstall, PreflightResult

APP, THEIRS = "ci/app", "ci/theirs"
OLD = "eyJhbGciOi.the-old-token.c2lnbmF0dXJl"
KUBECONFIG = f"""# Made by hand.\r
kind: Config\r
current-context: b\r
contexts: [{{name: a, context: {{user: a}}}}, {{name: b, context: {{user: b}}}}]\r
users:\r
- {{name: a, user: {{token: someone-elses-token-stays}}}}\r
- name: b\r
  user:\r
    token: '{OLD}'  # Never expires.\r
"""
DATA = {
    "bare": f"{OLD}\n",
    "value": KUBECONFIG,
    "config": f'{{ "BearerToken": "{OLD}",\n "tlsClientConfig": {{"caData": "QQ=="}} }}',
    "server": "https://prod.example",
    "expiration": "theirs too",
}
KEYS = {"bare": "token", "value": "kubeconfig", "config": "argocd"}
METADATA = {"labels": {"team": "a"}}


def encoded(data):
    return {key: base64.b64encode(value.encode()).decode() for key, value in data.items()}


def with_token(token):
    return {key: value.replace(OLD, token) for key, value in DATA.items()}


@pytest.fixture
def cluster():
    simulation = Simulation("ci")
    simulation.create("ServiceAccount", APP)
    simulation.create("Secret", THEIRS, METADATA, type="example.com/theirs", data=encoded(DATA))
    return simulation


def adopt(cluster, where=APP, **spec):
    account, secret = {"name": "app", "create": False}, {"name": "theirs", "adopt": True, "keys": KEYS}
    cluster.ready(where, serviceAccount=account, secret=secret, **spec)
    return cluster.status(where).get("tokenID")


def rotate(cluster, value="1"):
    cluster.patch("ManagedToken", APP, {"annotations": {"tokenherd.io/rotate": value}})
    cluster.settle()
    return cluster.status(APP)["tokenID"]


def test_only_the_token_is_replaced_and_the_secret_and_account_outlive_the_owner(cluster):
    secret, account = cluster.get("Secret", THEIRS), cluster.get("ServiceAccount", APP)

    first = adopt(cluster)
    assert cluster.secret(THEIRS) == with_token(first) and cluster.accepts(first)
    assert cluster.story() == [("secret.updated", "Adopted"), ("token.issued", "Adopted")]
    assert cluster.condition(APP)["reason"] == "Delivered" and cluster.settle() == []

    cluster.wait(20 * 3600)
    second = cluster.status(APP)["tokenID"]
    assert second != first and cluster.secret(THEIRS) == with_token(second)

    cluster.delete("ManagedToken", APP)
    cluster.lose_nats()
    cluster.settle()
    (left,) = cluster.all("Secret")
    assert (left.uid, left.fields, left.labels) == (secret.uid, secret.fields, secret.labels)
    assert left.annotations.keys() == {"tokenherd.io/plan"} and cluster.secret(THEIRS) == with_token(second)
    assert cluster.get("ServiceAccount", APP) == account and not cluster.accepts(second)


@pytest.mark.parametrize("last", [APP, "ci/maker"])
def test_an_account_that_tokenherd_made_never_goes_with_an_adopter(cluster, last):
    cluster.delete("ServiceAccount", APP)
    cluster.ready("ci/maker", serviceAccount={"name": "app"})
    adopt(cluster)
    assert cluster.settle() == []

    for owner in sorted((APP, "ci/maker"), key=last.__eq__):
        cluster.delete("ManagedToken", owner)
        cluster.lose_nats()
        cluster.settle()
    assert bool(cluster.get("ServiceAccount", APP)) == (last == APP)
    assert cluster.settle() == []


@pytest.mark.parametrize("stop_after", range(12))
def test_a_crash_at_any_point_leaves_one_working_token(cluster, stop_after):
    cluster.stop_after = stop_after
    token = adopt(cluster)

    assert cluster.secret(THEIRS) == with_token(token) and cluster.accepts(token)
    assert len(cluster.all("Secret")) == 2


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"type": LEGACY_TYPE}, "would kill the present one"),
        ({"immutable": True}, "is immutable"),
        (
            {"metadata": {"ownerReferences": [{"kind": "Sealed", "name": "s", "controller": True}]}},
            "Sealed s",
        ),
        ({"metadata": {"labels": {"app.kubernetes.io/managed-by": "Helm"}}}, "resource-policy=keep"),
        (
            {"metadata": {"labels": {"app.kubernetes.io/managed-by": "kustomize"}}},
            "kubectl label secret theirs -n ci app.kubernetes.io/managed-by-",
        ),
        ({"metadata": {"labels": {"resources.gardener.cloud/purpose": "token-requestor"}}}, "Gardener"),
        ({"metadata": {"annotations": {"tokenherd.io/marks": '{"v": 2}'}}}, "a later version"),
        ({"data": {"value": None}}, "The key value of Secret ci/theirs holds no token"),
        ({"data": encoded({"config": "{"})}, "in the form argocd"),
    ],
)
def test_a_refusal_says_why_and_writes_and_mints_nothing(cluster, change, says):
    before = cluster.patch("Secret", THEIRS, **change)
    adopt(cluster)

    assert cluster.condition(APP)["reason"] == "Conflict" and says in cluster.condition(APP)["message"]
    assert cluster.all("Secret") == [before] and not cluster.store.minted

    cluster.delete("ManagedToken", APP)
    cluster.settle()
    assert cluster.all("Secret") == [before]


def test_a_missing_secret_is_waited_for_and_never_made(cluster):
    first = adopt(cluster)
    cluster.delete("Secret", THEIRS)
    cluster.settle()
    assert cluster.condition(APP)["reason"] == "SecretMissing" and not cluster.get("Secret", THEIRS)

    cluster.create("Secret", THEIRS, data=encoded(DATA))
    cluster.wait(61)
    second = cluster.status(APP)["tokenID"]
    assert second != first and cluster.secret(THEIRS) == with_token(second)


def test_others_edits_stay_and_an_old_token_that_is_put_back_does_not(cluster):
    first = adopt(cluster)
    cluster.patch("Secret", THEIRS, data=encoded({"server": "https://new.example"}))
    cluster.endpoints["local"] = Endpoint("https://elsewhere.example", "another CA")
    assert cluster.settle() == []

    cluster.patch("Secret", THEIRS, data=encoded({"value": KUBECONFIG + "preferences: {}"}))
    cluster.settle()
    second = cluster.status(APP)["tokenID"]
    assert second != first
    assert cluster.secret(THEIRS)["value"] == KUBECONFIG.replace(OLD, second) + "preferences: {}"


def test_a_key_that_is_added_later_gets_the_same_token_and_one_that_is_dropped_stays(cluster):
    token = adopt(cluster)
    cluster.patch("Secret", THEIRS, data=encoded({"more": OLD}))
    cluster.ready(APP, secret={"keys": {"more": "token", "bare": None}})

    assert cluster.secret(THEIRS) == with_token(token) | {"more": token}


def test_a_second_owner_cannot_adopt_it(cluster):
    token = adopt(cluster)
    adopt(cluster, "ci/second")

    assert "belongs to ManagedToken ci/app" in cluster.condition("ci/second")["message"]
    assert cluster.secret(THEIRS) == with_token(token)


@pytest.mark.parametrize("wiped", [(), (DELIVERY,), (DELIVERY, "tokenherd.io/marks")])
def test_a_spec_without_adopt_never_takes_an_adopted_secret_for_its_own(cluster, wiped):
    """The guard did not ask whether its author may write that Secret."""
    token = adopt(cluster)
    cluster.patch("Secret", THEIRS, {"annotations": dict.fromkeys(wiped)})
    cluster.ready(APP, secret={"adopt": None, "keys": None, "type": "example.com/theirs"})
    assert cluster.condition(APP)["reason"] == "Conflict"

    cluster.delete("ManagedToken", APP)
    cluster.settle()
    assert cluster.secret(THEIRS) == with_token(token)


def test_another_name_gives_the_adopted_secret_back(cluster):
    token = adopt(cluster)
    assert cluster.ready(APP, secret=None) not in (None, token)

    assert cluster.get("Secret", THEIRS).labels == METADATA["labels"]
    assert cluster.secret(THEIRS) == with_token(token) and cluster.accepts(token)


def test_an_orphaning_owner_leaves_its_token_alive_in_the_adopted_secret(cluster):
    token = adopt(cluster, deletionPolicy="Orphan")
    cluster.delete("ManagedToken", APP)
    cluster.settle()
    assert cluster.accepts(token) and cluster.get("Secret", THEIRS).labels == METADATA["labels"]

    again = adopt(cluster)
    assert cluster.secret(THEIRS) == with_token(again) and cluster.accepts(again)


def test_the_first_release_would_take_an_adopted_secret_for_someone_elses(cluster):
    """It knows its objects by their own address in the marks, or else by the seal."""
    adopt(cluster)
    secret = cluster.get("Secret", THEIRS)

    assert json.loads(secret.annotations["tokenherd.io/marks"])["object"] != secret.ref.key
    assert "tokenherd.io/seal" not in secret.labels


def test_the_preflight_holds_back_an_adoption(cluster):
    cluster.answers[CouldInstall] = lambda _: PreflightResult(fault="no such ConfigMap")
    adopt(cluster, preflight={"configMap": "bundle"})

    assert cluster.secret(THEIRS) == DATA


def test_adoption_rolls_the_workloads_which_still_have_the_old_token(cluster):
    cluster.create("Deployment", "ci/web", spec={})
    token = adopt(cluster, restart=[{"kind": "Deployment", "name": "web"}])

    template = cluster.get("Deployment", "ci/web").fields["spec"]["template"]
    assert list(template["metadata"]["annotations"].values()) == [token]


def test_a_push_secret_is_annotated_once_for_each_replaced_token(cluster):
    cluster.create("PushSecret", "ci/push")
    cluster.ready(APP, restart=[{"kind": "PushSecret", "name": name} for name in ("push", "absent")])
    assert cluster.get("PushSecret", "ci/push").annotations == {}

    for value in "12":
        assert rotate(cluster, value) in cluster.get("PushSecret", "ci/push").annotations.values()
    assert cluster.story().count(("workload.restarted", "TokenReplaced")) == 2


def test_chosen_keys_take_the_place_of_the_usual_ones_around_the_same_token(cluster):
    token = cluster.ready(APP)
    cluster.ready(APP, secret={"keys": {"edge": "kubeconfig"}})
    (kubeconfig,) = cluster.secret("ci/app-token").values()  # Istio takes every key for a cluster.
    assert yaml.safe_load(kubeconfig)["users"][0]["user"] == {"token": token}

    forms = {"edge": None, "t": "token", "c": "ca", "s": "server", "e": "expiration", "a": "argocd"}
    cluster.ready(APP, secret={"keys": forms, "data": {"name": "prod"}})
    data = cluster.secret("ci/app-token")
    assert json.loads(data.pop("a"))["bearerToken"] == token
    expiry = cluster.status(APP)["expiresAt"]
    assert data == {"t": token, "c": "a CA", "s": "https://k8s.example", "e": expiry, "name": "prod"}

    assert cluster.ready(APP, secret={"keys": None}) == token


def test_a_new_type_waits_for_a_deletion_while_tokens_are_still_delivered(cluster):
    first = cluster.ready(APP, secret={"type": "cluster.x-k8s.io/secret"})
    made = cluster.get("Secret", "ci/app-token")
    assert made.fields["type"] == "cluster.x-k8s.io/secret"

    cluster.ready(APP, secret={"type": None})
    assert "Delete it, and tokenherd makes it again as Opaque" in cluster.condition(APP)["message"]
    assert first != rotate(cluster) == cluster.token("ci/app-token")
    assert cluster.get("Secret", "ci/app-token").uid == made.uid

    cluster.delete("Secret", "ci/app-token")
    cluster.settle()
    assert cluster.get("Secret", "ci/app-token").fields["type"] == "Opaque"
    assert cluster.condition(APP)["reason"] == "Delivered"


@pytest.mark.parametrize(
    "secret",
    [
        {"type": LEGACY_TYPE},
        {"keys": {"a": "ca"}},
        {"adopt": True},
        {"keys": {"a": "token"}, "data": {"a": ""}},
    ],
)
def test_what_the_crd_would_refuse_is_invalid(cluster, secret):
    cluster.ready(APP, secret=secret)

    assert cluster.condition(APP)["reason"] == "Invalid" and not cluster.store.minted


def test_a_released_spec_has_the_layout_that_the_release_gave_it(cluster):
    cluster.ready(APP, secret={"format": "flux", "labels": {"a": "b"}})
    secret = cluster.get("Secret", "ci/app-token")

    assert delivery_in(secret).layout == "fe35929f10205bc0"
    assert "forms" not in secret.annotations[DELIVERY] and "adopted" not in str(secret.annotations)


@pytest.mark.parametrize(
    ("external_ca", "spec", "server", "ca"),
    [
        ("", {}, "https://outside.example", "a CA"),
        ("public", {}, "https://outside.example", "public"),
        ("public", {"secret": {"caBundle": "mine"}}, "https://outside.example", "mine"),
        ("public", {"secret": {"server": "https://k8s.example"}}, "https://k8s.example", "a CA"),
        ("public", {"cluster": "edge"}, "https://k8s.example", "a CA"),
    ],
)
def test_the_external_address_is_the_default_for_the_local_cluster(cluster, external_ca, spec, server, ca):
    cluster.create("Namespace", "edge:/ci")
    token = cluster.ready(APP, **spec)
    cluster.installation = replace(
        cluster.installation, external=Endpoint("https://outside.example", external_ca)
    )
    cluster.answers[AddressRefusesTokens] = lambda _: "outside" in server  # Ours is then not in the Secret.
    cluster.settle()

    data = cluster.secret("ci/app-token")
    assert (data["token"], data["ca.crt"], cluster.status(APP)["server"]) == (token, ca, server)
    assert yaml.safe_load(data["kubeconfig"])["clusters"][0]["cluster"]["server"] == server
    assert cluster.condition(APP)["reason"] == "Delivered"


@pytest.mark.parametrize(
    ("form", "content", "found"),
    [
        ("token", f"Bearer {OLD}\r\n", True),
        ("token", "changeme", False),
        ("token", KUBECONFIG, False),
        ("kubeconfig", "\ufeff" + KUBECONFIG, True),
        ("kubeconfig", json.dumps(yaml.safe_load(KUBECONFIG)), True),
        ("kubeconfig", f"users: [{{user: {{token: {OLD}}}}}]", True),
        ("kubeconfig", KUBECONFIG.replace("current-context: b", ""), False),
        ("kubeconfig", f'users: [{{user: {{token: "\\x65{OLD[1:]}"}}}}]', False),
        ("kubeconfig", "users: [1, {user: 2}, {user: {token: [3]}}]\ncontexts: 4", False),
        ("kubeconfig", "[" * 100_000, False),
        ("argocd", '{"bearerToken": 1}', False),
        ("argocd", "", False),
    ],
    ids=range(12),
)
def test_finding_the_token(form, content, found):
    assert token_at(content.encode(), form) == (OLD if found else "")
