"""What holds for every source, from any state that a seeded series of edits and damage can reach."""

import random
from itertools import count

import pytest

from tests.support.planner import Simulation, forge, made_by_tokenherd, ref_of
from tokenherd.model.text.times import rfc3339

START = Simulation().store.now
SEEDS = range(12)
NAMESPACES = ("ci", "staging")
RULES = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]


def managed_token(pick):
    bindings = [
        {"clusterRole": "view"},
        {"clusterRole": "edit", "namespace": "staging"},
        {"clusterRole": "view", "clusterWide": True},
        {"rules": RULES, "namespaces": list(NAMESPACES)},
        {"rules": RULES, "namespaceSelector": {"matchLabels": {"team": "a"}}},
        {"rules": [{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}], "clusterWide": True},
    ]
    spec = {
        "serviceAccount": {
            "name": pick.choice(["app", "shared"]),
            "namespace": pick.choice(NAMESPACES),
            "labels": {"tier": pick.choice(["ci", None])},
            "annotations": {"cloud.example/role": pick.choice(["deployer", None])},
        },
        "expiresAt": pick.choice([None, None, "2020-01-01T00:00:00Z", rfc3339(START + 40_000)]),
        "rules": pick.choice([[], RULES]),
        "bindings": pick.sample(bindings, pick.randint(0, 3)),
        "token": {"lifetime": pick.choice(["1h", "24h"]), "renewBefore": pick.choice([None, "5m"])},
        "secret": {"format": pick.choice(["kubeconfig", "flux", "argocd"])},
    }
    return "ManagedToken", f"ci/{pick.choice(['app', 'web'])}", {"spec": spec}


def addon(pick):
    registrations = [{"signerName": "kubernetes.io/kube-apiserver-client"}]
    status = {"kubeClientDriver": pick.choice(["token", "token", "csr"]), "registrations": registrations}
    return "ManagedClusterAddOn", f"{pick.choice(NAMESPACES)}/logs", {"status": status}


def rbac_definition(pick):
    subject = {
        "kind": "ServiceAccount",
        "name": pick.choice(["bot", "shared"]),
        "namespace": pick.choice(NAMESPACES),
    }
    places = [
        {"namespace": "ci"},
        {"namespace": "staging"},
        {"namespaceSelector": {"matchLabels": {"team": "a"}}},
    ]
    entry = {
        "name": "dev",
        "subjects": [subject],
        "clusterRoleBindings": pick.choice([[], [{"clusterRole": "view"}]]),
        "roleBindings": [{"clusterRole": "edit", **pick.choice(places)}],
    }
    return "RBACDefinition", "team", {"rbacBindings": [entry]}


def kubesphere(pick):
    annotations = {"iam.kubesphere.io/role": pick.choice(["viewer", "operator"])}
    return "ServiceAccount", f"{pick.choice(NAMESPACES)}/member", {"metadata": {"annotations": annotations}}


OWNERS = {
    "managedtoken": managed_token,
    "addon": addon,
    "rbacdefinition": rbac_definition,
    "kubesphere": kubesphere,
}
every_source = pytest.mark.parametrize("source", [*OWNERS, "all"])


class Scenario:
    """The same seed makes the same changes."""

    def __init__(self, source, seed):
        self.cluster, self.pick, self.declared = empty_cluster(), random.Random(f"{source} {seed}"), {}
        self.makers = list(OWNERS.values()) if source == "all" else [OWNERS[source]]
        self.team = "a"
        self.declare()

    def declare(self):
        kind, where, fields = self.pick.choice(self.makers)(self.pick)
        self.declared[kind, where] = fields
        (self.cluster.patch if self.cluster.get(kind, where) else self.cluster.create)(kind, where, **fields)

    def remove(self):
        if self.declared:
            owner = self.pick.choice(sorted(self.declared))
            del self.declared[owner]
            self.cluster.delete(*owner)

    def damage(self):
        if not (objects := made_by_tokenherd(self.cluster)):
            return None
        ref = self.pick.choice(objects).ref
        if self.pick.random() < 0.5 or ref.kind == "ServiceAccount":
            return self.cluster.delete(ref.kind, ref.short)
        edits = {"Secret": {"data": {"token": "eA=="}}, "Role": {"rules": []}, "ClusterRole": {"rules": []}}
        self.cluster.patch(ref.kind, ref.short, **edits.get(ref.kind, {"subjects": []}))

    def relabel(self):
        self.team = self.pick.choice("ab")
        self.cluster.patch("Namespace", "staging", {"labels": {"team": self.team}})

    def change(self):
        self.cluster.store.now += self.pick.choice([1, 1, 60, 3000])
        self.pick.choice([self.declare, self.declare, self.damage, self.damage, self.remove, self.relabel])()

    def play(self, changes=6):
        for _ in range(changes):
            self.cluster.settle()
            self.change()
        return self.cluster


def empty_cluster():
    cluster = Simulation("tenant")
    for namespace in NAMESPACES:
        cluster.create("Namespace", namespace, {"labels": {"team": "a"}})
        for role in ("viewer", "operator"):
            cluster.create("Role", f"{namespace}/{role}", rules=RULES)
    cluster.store.now += 1
    return cluster


def has_expired(owner):
    return owner.fields["spec"].get("expiresAt", "").startswith("2020")


def outcome(cluster):
    """All that a user relies on, less UIDs and tokens, which differ from run to run."""
    # An expired owner has a Secret only if it ever had a token.
    expired = filter(has_expired, cluster.all("ManagedToken"))
    stale = {ref_of("Secret", f"{owner.ref.short}-token") for owner in expired}
    return {
        seen.ref: (
            seen.fields,
            seen.labels.items() - {("rbac-manager", "reactiveops")},  # It stays on a shared ServiceAccount.
            seen.annotations["tokenherd.io/marks"],
            seen.annotations.get("cloud.example/role"),
            sorted(cluster.store.data[seen.uid]),
        )
        for seen in made_by_tokenherd(cluster)
        if "tokenherd.io/token-id" not in seen.labels and seen.ref not in stale
    }


def assert_tokens_are_right(cluster):
    listed = set()
    for owner in cluster.all("ManagedToken"):
        if has_expired(owner):
            assert cluster.condition(owner.ref.short)["reason"] == "Expired"
            continue
        assert cluster.condition(owner.ref.short)["status"] == "True"
        assert cluster.accepts(cluster.token(f"{owner.ref.short}-token"))
        listed |= {token["id"] for token in owner.fields["status"]["liveTokens"]}
    assert set(filter(cluster.accepts, cluster.store.minted)) == listed


@every_source
@pytest.mark.parametrize("seed", SEEDS)
def test_it_converges_from_any_state_and_then_writes_nothing(source, seed):
    scenario = Scenario(source, seed)
    cluster, pick = scenario.cluster, scenario.pick
    for _ in range(10):
        scenario.change()
        if pick.random() < 0.7:
            cluster.stop_after = pick.choice([None, pick.randrange(20)])
            for owner in cluster.owners():
                cluster.reconcile(owner)
        if pick.random() < 0.15:
            cluster.lose_nats()
    cluster.stop_after = None
    cluster.settle()
    cluster.wait(601)  # Without the journal, a missing owner may be one that a restore has yet to bring back.
    cluster.settle()

    fresh = empty_cluster()
    fresh.patch("Namespace", "staging", {"labels": {"team": scenario.team}})
    for (kind, where), fields in scenario.declared.items():
        fresh.create(kind, where, **fields)
    fresh.settle()
    assert outcome(cluster) == outcome(fresh)
    assert_tokens_are_right(cluster)

    events = len(cluster.events)
    assert cluster.settle() == []
    cluster.lose_nats()
    assert cluster.settle() == []
    assert cluster.story(events) == []


@every_source
@pytest.mark.parametrize("seed", SEEDS[:6])
def test_a_stop_after_any_request_loses_no_change_and_no_event(source, seed):
    def ack(stop_after):
        cluster = Scenario(source, seed).play(seed % 3)
        since, cluster.stop_after = len(cluster.events), stop_after
        cluster.settle()
        told = {(event.what, event.data.object.ref) for event in cluster.events[since:]}
        return cluster, told

    whole, expected = ack(None)
    for stop_after in count():
        cluster, told = ack(stop_after)
        if cluster.stop_after is not None:
            break
        assert outcome(cluster) == outcome(whole), stop_after
        assert told >= expected, stop_after
        assert_tokens_are_right(cluster)
        issued = {event.data.token_id for event in cluster.events if event.what == "token.issued"}
        assert set(filter(cluster.accepts, cluster.store.minted)) <= issued, stop_after


@every_source
@pytest.mark.parametrize("seed", SEEDS)
def test_objects_in_another_namespace_change_no_step_and_no_event(source, seed):
    def history(hostile):
        scenario = Scenario(source, seed)
        cluster, victim = scenario.cluster, ref_of(*next(iter(scenario.declared)))
        for _ in range(8):
            cluster.settle()
            if hostile and cluster.get(victim.kind, victim.short):
                forge(cluster, victim)
            cluster.settle()
            scenario.change()
        cluster.settle()
        return [*((type(step), step.ref, step.events) for step in cluster.steps), *cluster.events]

    assert history(hostile=True) == history(hostile=False)
