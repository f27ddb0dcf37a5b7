"""ManagedTokenSets, with their children reconciled by the same planner."""

import random

import pytest

from tests.support.planner import Simulation
from tokenherd.kube.errors import ApiError
from tokenherd.model.api.cluster_labels import ClusterLabels
from tokenherd.model.events.reasons import Problem, Reason
from tokenherd.model.marks import MARKS
from tokenherd.model.refs import Ref
from tokenherd.model.text import versioned_json
from tokenherd.planning.lookups import GuardFault, RegisteredClusters

SET, PROD = ("ManagedTokenSet", "hub/all"), {"matchLabels": {"env": "prod"}}


class Hub(Simulation):
    def __init__(self):
        super().__init__(
            "hub", "web", "db", *(f"{name}:/{ns}" for name in "abc" for ns in ("hub", "web", "db"))
        )
        self.registered = {"a": {"env": "prod", "zone": "eu"}, "b": {"env": "prod", "zone": "us"}, "c": {}}
        self.watched, self.leaving = None, ()  # What the reconciler's watch has, if that is behind.
        self.answers[RegisteredClusters] = lambda asked: ClusterLabels(
            self.registered if asked.live or self.watched is None else self.watched, self.leaving
        )

    def declare(self, **spec):
        (self.patch if self.get(*SET) else self.create)(*SET, spec=spec)
        self.settle()

    def children(self):
        return {seen.ref.short for seen in self.all("ManagedToken")}

    def counts(self):
        status = self.status(SET[1], SET[0])
        return status["children"], status["ready"], status["failing"], self.ready_condition()["reason"]

    def ready_condition(self):
        return self.condition(SET[1], kind=SET[0])


@pytest.fixture
def hub():
    return Hub()


def test_each_cluster_gets_a_child_from_the_template_and_follows_its_labels(hub):
    secret = {
        "name": "{{ cluster.name }}-cfg",
        "format": "argocd",
        "data": {"name": "{{cluster.labels.zone}}"},
    }
    metadata = {"labels": {"zone": "{{cluster.labels.zone}}"}, "annotations": {"of": "{{cluster.name}}"}}
    hub.declare(clusterSelector=PROD, template={"metadata": metadata, "spec": {"secret": secret}})
    assert hub.children() == {"hub/all-a", "hub/all-b"} and hub.counts() == (2, 2, 0, "ChildrenReady")
    child, token = hub.get("ManagedToken", "hub/all-a"), hub.token("hub/a-cfg")
    assert (
        child.labels.items() >= {"zone": "eu", "tokenherd.io/set": "all", "tokenherd.io/cluster": "a"}.items()
    )
    assert hub.secret("hub/a-cfg")["name"] == "eu" and child.annotations["of"] == "a" and hub.accepts(token)

    gone, since = hub.token("hub/b-cfg"), len(hub.events)
    hub.registered = {"a": {"env": "prod", "zone": "asia"}, "b": {}, "c": {"env": "prod", "zone": "us"}}
    hub.settle()
    assert hub.children() == {"hub/all-a", "hub/all-c"} and not hub.accepts(gone)
    assert (hub.secret("hub/a-cfg")["name"], hub.token("hub/a-cfg")) == ("asia", token)
    assert [told for told in hub.story(since) if "managedtoken" in told[0]] == [
        ("managedtoken.updated", "SpecChanged"),
        ("managedtoken.created", "Requested"),
        ("managedtoken.deleted", "SpecChanged"),
    ]

    hub.delete(*SET)
    hub.settle()
    assert not hub.children() and not any(map(hub.accepts, hub.store.minted))


def test_a_namespace_selector_puts_children_in_the_namespaces_and_both_give_each_pair(hub):
    hub.declare(namespaceSelector=PROD)
    assert hub.counts() == (0, 0, 0, "NoMatches")
    for namespace in ("web", "db"):
        hub.patch("Namespace", namespace, {"labels": {"env": "prod"}})
    hub.settle()
    assert hub.children() == {"web/all", "db/all"} and hub.accepts(hub.token("web/all-token"))

    hub.patch("Namespace", "db", {"labels": {"env": None}})
    hub.lose_nats()
    hub.declare(clusterSelector=PROD)
    assert hub.children() == {"web/all-a", "web/all-b"}


@pytest.mark.parametrize(
    "doubt", ["unreachable", "unregistered", "no answer", "watch behind", "lost label", "typo"]
)
def test_in_any_doubt_a_child_stays(hub, doubt):
    hub.declare(clusterSelector=PROD, template={"metadata": {"labels": {"zone": "{{cluster.labels.zone}}"}}})
    before = hub.get("ManagedToken", "hub/all-b").uid
    match doubt:
        case "unreachable":
            hub.unavailable["b"] = Problem(Reason.CLUSTER_UNREACHABLE, "b", "It is away.")
        case "unregistered":
            del hub.registered["b"]
        case "no answer":
            del hub.answers[RegisteredClusters]
        case "watch behind":
            hub.watched = {"a": {}, "b": {}}
        case "lost label":
            del hub.registered["b"]["zone"]
        case "typo":
            hub.declare(template={"metadata": {"name": "{{name}}"}})
    hub.settle()

    assert hub.get("ManagedToken", "hub/all-b").uid == before and hub.accepts(hub.token("hub/all-b-token"))
    said = {
        "unreachable": "hub/all-b (ClusterUnreachable)",
        "lost label": "no label zone",
        "typo": "{{name}} is neither",
    }
    assert said.get(doubt, "Ready: 2 of 2") in hub.ready_condition()["message"]


def test_a_cluster_that_is_leaving_loses_its_child_even_if_the_watch_is_behind(hub):
    hub.declare(clusterSelector={})
    hub.watched, hub.registered = dict(hub.registered), {"a": {}}
    hub.delete("ManagedToken", "hub/all-b")
    hub.leaving = ("c",)
    hub.settle()

    assert hub.children() == {"hub/all-a"}


def test_a_renamed_child_stays_until_its_successor_can_be_made(hub):
    hub.declare(clusterSelector=PROD)
    hub.refused[Ref("local", "ManagedToken", "hub", "b")] = ApiError(403, "Forbidden", "past a limit")
    hub.declare(template={"metadata": {"name": "{{cluster.name}}"}})
    assert hub.children() == {"hub/a", "hub/all-b"}
    (failing,) = hub.status(SET[1], SET[0])["failingChildren"]
    assert (failing["name"], failing["reason"]) == ("b", "Forbidden")

    hub.refused.clear()
    hub.wait(2)
    assert hub.children() == {"hub/a", "hub/b"}


def test_one_name_for_two_clusters_stays_with_the_one_that_has_it(hub):
    hub.registered["a"]["env"] = "dev"
    hub.declare(clusterSelector=PROD, template={"metadata": {"name": "one"}})
    hub.registered["a"]["env"] = "prod"
    hub.settle()

    assert hub.get("ManagedToken", "hub/one").fields["spec"]["cluster"] == "b"
    assert hub.counts() == (2, 1, 1, "Conflict")


def test_someone_elses_managed_token_is_left_alone_and_only_a_set_can_own_one(hub):
    hub.ready("hub/all-a")
    ref, owner = (Ref("local", "ManagedToken", "hub", name) for name in ("victim", "all-a"))
    hub.create(
        "ManagedToken",
        "hub/victim",
        {"annotations": {MARKS: versioned_json.dump(hub.installation.mark(ref, owner))}},
    )
    hub.declare(clusterSelector=PROD)
    assert hub.counts() == (2, 1, 1, "Conflict") and not hub.get("ManagedToken", "hub/all-a").fields["spec"]

    hub.delete(*SET)
    hub.settle()
    assert hub.children() == {"hub/all-a", "hub/victim"}


def test_an_edit_of_a_child_is_undone_but_not_its_disabling(hub):
    def disabled():
        return {seen.ref.name for seen in hub.all("ManagedToken") if seen.fields["spec"].get("disabled")}

    hub.declare(clusterSelector=PROD, template={"spec": {"token": {"lifetime": "1h"}}})
    hub.ready("hub/all-a", disabled=True, token={"audiences": ["other"]}, bindings=[{"role": "x"}])
    assert hub.get("ManagedToken", "hub/all-a").fields["spec"] == {
        "cluster": "a",
        "token": {"lifetime": "1h"},
        "disabled": True,
    }
    assert hub.counts() == (2, 1, 0, "ChildrenReady")

    hub.declare(template={"spec": {"disabled": True}})
    assert disabled() == {"all-a", "all-b"} and not any(map(hub.accepts, hub.store.minted))
    hub.declare(template={"spec": {"disabled": None}})
    assert disabled() == {"all-a"}


def test_without_its_guard_a_set_goes_on_by_the_spec_last_accepted(hub):
    hub.declare(clusterSelector=PROD)
    hub.answers[GuardFault] = lambda asked: "it is missing" if asked.kind == SET[0] else ""
    hub.registered["c"] = {"env": "prod"}
    hub.create("ManagedTokenSet", "hub/new", spec={"clusterSelector": {}})
    hub.declare(template={"spec": {"bindings": [{"clusterRole": "cluster-admin"}]}})

    assert hub.children() == {"hub/all-a", "hub/all-b", "hub/all-c"} and not hub.all("RoleBinding")
    assert hub.counts() == (3, 3, 0, "GuardMissing")


@pytest.mark.parametrize("seed", range(20))
def test_it_converges_from_any_state_and_then_writes_nothing(hub, seed):
    pick = random.Random(seed)

    def edit():
        by_cluster, by_namespace = pick.choice([(PROD, None), (None, PROD), (PROD, PROD)])
        name = pick.choice([None, "x-{{cluster.name}}" if by_cluster else "x"])
        template = {"metadata": {"name": name, "labels": {"k": pick.choice(["v", None])}}}
        spec = {"clusterSelector": by_cluster, "namespaceSelector": by_namespace, "template": template}
        (hub.patch if hub.get(*SET) else hub.create)(*SET, spec=spec)

    def relabel():
        hub.registered[pick.choice("abc")] = {"env": pick.choice(["prod", "dev"])}
        hub.patch("Namespace", pick.choice(["web", "db"]), {"labels": {"env": pick.choice(["prod", "dev"])}})

    def damage():
        for name in sorted(hub.children())[:1]:
            pick.choice([hub.delete, lambda *at: hub.patch(*at, spec={"token": {"lifetime": "1h"}})])(
                "ManagedToken", name
            )

    edit()
    for _ in range(10):
        hub.store.now += pick.choice([1, 60])
        pick.choice([edit, relabel, relabel, damage, hub.lose_nats])()
        hub.stop_after = pick.choice([None, pick.randrange(20)])
        for owner in hub.owners():
            hub.reconcile(owner)
    hub.stop_after = None
    hub.settle()
    hub.wait(601)
    hub.settle()

    fresh = Hub()
    fresh.registered = hub.registered
    for namespace in ("web", "db"):
        fresh.patch("Namespace", namespace, {"labels": hub.get("Namespace", namespace).labels})
    fresh.declare(**hub.get(*SET).fields["spec"])
    have, want = (
        {s.ref: (s.labels, s.fields["spec"]) for s in each.all("ManagedToken")} for each in (hub, fresh)
    )
    assert have == want and hub.counts() == fresh.counts()
    hub.lose_nats()
    assert hub.settle() == []
