"""What an edit, damage or a deletion does to a ManagedToken's tokens and objects."""

import json

import pytest
from msgspec.structs import replace

from tests.support.planner import RESTORE_GRACE, Simulation, Stopped, made_by_tokenherd, ref_of
from tokenherd.dryrun.in_memory_cluster import as_manifest
from tokenherd.model.marks import MARKS, PLAN
from tokenherd.model.refs import Ref
from tokenherd.model.text import versioned_json
from tokenherd.model.tokens import DELIVERY, TOKEN
from tokenherd.planning.audit.write_ahead import pending_write_for
from tokenherd.planning.context import Inputs
from tokenherd.planning.lookups import GuardFault
from tokenherd.planning.observed import ObservedState
from tokenherd.planning.status import conditions_of
from tokenherd.planning.steps import Delete, Report
from tokenherd.planning.tokens.anchors import MAX_LIVE_TOKENS
from tokenherd.planning.tokens.renewal import FREE_REPAIRS

APP, SECRET = "ci/app", "ci/app-token"
RULES = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]


@pytest.fixture
def cluster():
    return Simulation("ci", "other")


def anchors(cluster):
    return {
        seen.labels["tokenherd.io/token-id"]: seen
        for seen in cluster.all("Secret")
        if "anchor" in seen.ref.name
    }


@pytest.mark.parametrize(
    "damage",
    [
        {"data": {"token": ""}},
        {"data": {"kubeconfig": None}},
        {"data": {"expiration": "eA=="}},
        {"metadata": {"annotations": {DELIVERY: "{"}}},
    ],
    ids=str,
)
def test_a_damaged_secret_gets_a_new_token_in_place(cluster, damage):
    first = cluster.ready(APP)
    uid, keys = cluster.get("Secret", SECRET).uid, cluster.secret(SECRET).keys()

    cluster.patch("Secret", SECRET, **damage)
    cluster.settle()

    assert (cluster.get("Secret", SECRET).uid, cluster.secret(SECRET).keys()) == (uid, keys)
    assert cluster.story()[-1] == ("token.issued", "SecretDamaged")
    assert cluster.accepts(cluster.token(SECRET)) and cluster.accepts(first)


def test_a_record_from_the_future_does_not_stop_the_repair(cluster):
    first = cluster.ready(APP)
    delivery = json.loads(cluster.get("Secret", SECRET).annotations[DELIVERY])
    delivery["token"] |= {"issuedAt": 4_000_000_000, "repairs": 99}

    cluster.patch("Secret", SECRET, {"annotations": {DELIVERY: json.dumps(delivery)}})

    assert cluster.ready(APP) != first


@pytest.mark.parametrize("target", ["the Secret", "its anchor"])
def test_a_fight_is_slowed_and_keeps_few_tokens_alive(cluster, target):
    first = cluster.ready(APP)

    for _ in range(FREE_REPAIRS + 2):
        token = cluster.token(SECRET)
        cluster.delete("Secret", SECRET if target == "the Secret" else anchors(cluster)[token].ref.short)
        cluster.settle()
        while cluster.token(SECRET) in (None, token):
            assert "keeps deleting or changing" in cluster.condition(APP)["message"]
            cluster.wait(1)

    assert ("reconcile.failed", "SecretDamaged") in cluster.story() and not cluster.accepts(first)
    assert len(anchors(cluster)) == (MAX_LIVE_TOKENS if target == "the Secret" else 1)
    assert (("token.revoked", "TooManyTokens") in cluster.story()) == (target == "the Secret")


@pytest.mark.parametrize(
    "edit",
    [{"token": {"lifetime": "2h"}}, {"token": {"audiences": ["vault"]}}, {"secret": {"name": "moved"}}],
    ids=str,
)
def test_an_edit_gives_a_new_token_and_the_old_lives_on(cluster, edit):
    first = cluster.ready(APP)

    assert cluster.ready(APP, **edit) != first and cluster.accepts(first)
    assert ("token.issued", "SpecChanged") in cluster.story()
    assert (cluster.get("Secret", SECRET) is None) == ("secret" in edit)


def test_the_same_lifetime_in_other_words_keeps_the_token(cluster):
    first = cluster.ready(APP, token={"audiences": ["a", "b"]})

    assert cluster.ready(APP, token={"lifetime": "1440m", "audiences": ["b", "a"]}) == first


def test_renaming_the_secret_to_a_name_in_use_keeps_the_one_that_works(cluster):
    token = cluster.ready(APP)
    cluster.create("Secret", "ci/taken")

    cluster.ready(APP, secret={"name": "taken"})

    assert cluster.condition(APP)["reason"] == "Conflict"
    assert cluster.token(SECRET) == token and cluster.accepts(token)


def test_a_replaced_token_dies_when_its_overlap_ends(cluster):
    first = cluster.ready(APP, token={"overlap": "10m"})
    second = cluster.ready(APP, token={"lifetime": "2h"})

    cluster.wait(599)
    assert cluster.accepts(first)
    cluster.wait(2)

    assert list(anchors(cluster)) == [second]
    assert cluster.story(5) == [("token.revoked", "OverlapEnded")]


@pytest.mark.parametrize("account", [{"name": "other"}, {"name": "other", "namespace": "dev"}], ids=str)
def test_each_token_of_an_earlier_owner_is_revoked_with_an_event_after_nats_is_lost(account):
    cluster = Simulation("ci", "dev")
    for hours in (1, 2, 3):
        cluster.ready(APP, serviceAccount=account | {"name": "first"}, token={"lifetime": f"{hours}h"})
    issued = {event.data.token_id for event in cluster.events if event.what == "token.issued"}

    cluster.delete("ManagedToken", APP)
    cluster.lose_nats()
    since = len(cluster.events)
    cluster.ready(APP, serviceAccount=account)

    revoked = {event.data.token_id for event in cluster.events[since:] if event.what == "token.revoked"}
    assert revoked == issued and len(issued) == 3


def test_what_leaves_the_spec_is_removed_and_nothing_else_is_written(cluster):
    view = {"clusterRole": "view"}
    token = cluster.ready(APP, rules=RULES, bindings=[view, view | {"clusterWide": True}])
    since = len(cluster.events)

    assert cluster.ready(APP, rules=None, bindings=[view]) == token

    assert cluster.story(since) == [
        (f"{kind}.deleted", "SpecChanged") for kind in ("clusterrolebinding", "rolebinding", "role")
    ]


def test_another_account_takes_over_and_the_old_ones_token_dies(cluster):
    theirs = cluster.create("ServiceAccount", "ci/theirs")
    first = cluster.ready(APP, serviceAccount={"name": "theirs"}, rules=RULES)

    second = cluster.ready(APP, serviceAccount={"name": "ours"})

    assert (cluster.accepts(first), cluster.accepts(second)) == (False, True)
    assert [subject["name"] for subject in cluster.all("RoleBinding")[0].fields["subjects"]] == ["ours"]
    assert cluster.get("ServiceAccount", "ci/theirs") == theirs
    assert {"token.invalidated", "serviceaccount.replaced"}.isdisjoint(dict(cluster.story()))


@pytest.mark.parametrize("create", [True, False])
def test_a_shared_account_goes_with_its_last_owner(cluster, create):
    def pull_secrets():
        return [
            entry["name"] for entry in cluster.get("ServiceAccount", "ci/both").fields["imagePullSecrets"]
        ]

    first = cluster.ready("ci/first", serviceAccount={"name": "both", "imagePullSecrets": ["a", "common"]})
    account = {"name": "both", "create": create, "imagePullSecrets": ["b", "common"]}
    second = cluster.ready("ci/second", serviceAccount=account)
    assert pull_secrets() == ["a", "common", "b"]

    cluster.delete("ManagedToken", "ci/first")
    cluster.settle()

    assert pull_secrets() == ["common", "b"]
    assert (cluster.accepts(first), cluster.accepts(second)) == (False, True)
    cluster.delete("ManagedToken", "ci/second")
    cluster.settle()
    assert made_by_tokenherd(cluster) == []


def test_copies_of_our_objects_are_not_ours(cluster):
    cluster.ready(APP, rules=RULES)
    originals = [(seen, f"other/{seen.ref.name}") for seen in made_by_tokenherd(cluster)]
    originals.append((cluster.get("Secret", SECRET), "ci/backup"))
    copies = {
        seen.ref: seen
        for seen in (cluster.create(seen.ref.kind, where, **as_manifest(seen)) for seen, where in originals)
    }

    cluster.delete("ManagedToken", APP)
    cluster.settle()
    cluster.wait(RESTORE_GRACE + 1)

    assert {seen.ref: seen for seen in made_by_tokenherd(cluster)} == copies


def test_a_binding_that_was_pointed_at_another_role_is_made_again(cluster):
    cluster.ready(APP, bindings=[{"clusterRole": "view"}])
    (binding,) = cluster.all("RoleBinding")
    since = len(cluster.events)

    cluster.patch("RoleBinding", binding.ref.short, roleRef={"name": "admin"})
    cluster.settle()

    assert cluster.story(since) == [("rolebinding.deleted", "Drifted"), ("rolebinding.created", "Drifted")]
    assert [event.data.role_ref["name"] for event in cluster.events[since:]] == ["admin", "view"]


def test_an_orphan_whose_owner_never_comes_goes_after_the_grace(cluster):
    cluster.ready(APP)
    backup = as_manifest(cluster.get("ServiceAccount", APP))
    cluster.delete("ManagedToken", APP)
    cluster.settle()

    cluster.create("ServiceAccount", APP, **backup)
    cluster.settle()

    cluster.wait(RESTORE_GRACE - 1)
    assert cluster.get("ServiceAccount", APP)
    cluster.wait(2)
    assert not cluster.get("ServiceAccount", APP)


@pytest.mark.parametrize(
    "spoilt", [{MARKS: "{}"}, {MARKS: '{"v": 1}', TOKEN: "x"}, {MARKS: None, TOKEN: None}], ids=str
)
@pytest.mark.parametrize("namespace", ["ci", "other"])
def test_spoiling_the_marks_neither_kills_a_token_nor_saves_it_from_revocation(cluster, spoilt, namespace):
    first = cluster.ready(APP, serviceAccount={"namespace": namespace})
    second = cluster.ready(APP, token={"lifetime": "1h"})

    for seen in (*anchors(cluster).values(), cluster.get("ServiceAccount", f"{namespace}/app")):
        cluster.patch(seen.ref.kind, seen.ref.short, {"annotations": spoilt})

    assert cluster.ready(APP) == second and cluster.accepts(first)
    assert "token.invalidated" not in dict(cluster.story())
    cluster.delete("ManagedToken", APP)
    cluster.settle()
    assert made_by_tokenherd(cluster) == []


@pytest.mark.parametrize("through", ["marks", "annotation"])
def test_what_a_tenant_wrote_makes_no_event_or_journal_entry_large(through):
    cluster = Simulation("ci")
    if through == "marks":
        role = ref_of("Role", "ci/tokenherd:ci:app")
        owners = (ref_of("ManagedToken", f"ci/{number:0200}") for number in range(1000))
        marks = versioned_json.dump(cluster.installation.mark(role, *owners))
        cluster.create("Role", role.short, {"annotations": {MARKS: marks}})
        rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]
        owner = cluster.create("ManagedToken", "ci/app", spec={"rules": rules})
    else:
        annotations = {"iam.kubesphere.io/role": "\x01" * 250_000}
        owner = cluster.create("ServiceAccount", "ci/app", {"annotations": annotations})

    state = cluster.reconcile(owner.ref).state

    (failed,) = (event for event in cluster.events if event.what == "reconcile.failed")
    assert len(versioned_json.dump(failed)) < 10_000 and len(versioned_json.dump(state)) < 10_000


def test_a_forged_binding_with_a_huge_role_name_and_plan_id_is_deleted_with_a_small_event(cluster):
    cluster.ready(APP)
    ref = ref_of("RoleBinding", "ci/forged")
    marks = versioned_json.dump(cluster.installation.mark(ref, ref_of("ManagedToken", APP)))
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "r" * 1_100_000}
    forged = cluster.create(
        ref.kind, ref.short, {"annotations": {MARKS: marks, PLAN: "p" * 200_000}}, roleRef=role
    )

    cluster.settle()

    assert cluster.events[-1].what == "rolebinding.deleted" and cluster.events[-1].data.truncated
    assert len(versioned_json.dump(cluster.events[-1])) < 10_000
    inputs = Inputs(ref_of("ManagedToken", APP), None, None, 0, 0, "plan", 0)
    assert len(pending_write_for(Delete(ref=ref, seen=forged), inputs, "").stamp) < 100


@pytest.mark.parametrize(
    ("offsets", "later_by"),
    [({}, 0), ({"local": 30}, 0), ({"local": 0, "edge": -900}, 900), ({"local": -5, "edge": 10}, -15)],
)
def test_the_age_of_an_object_on_another_cluster_is_judged_by_that_clusters_clock(cluster, offsets, later_by):
    seen = replace(cluster.create("ServiceAccount", APP), ref=Ref("edge", "ServiceAccount", "ci", "app"))
    observed = ObservedState(cluster.installation, None)
    observed.clock_offsets = offsets

    assert observed.created_at(seen) == seen.created + later_by


@pytest.mark.parametrize(
    ("lost", "reason"), [("account", "ServiceAccountDeleted"), ("anchor", "AnchorDeleted")]
)
def test_a_repair_that_is_interrupted_again_and_again_does_not_leave_the_owner_ready(cluster, lost, reason):
    def ready():
        (found,) = (
            each for each in conditions_of(cluster.get("ManagedToken", APP)) if each["type"] == "Ready"
        )
        return found["status"], found["reason"]

    cluster.ready(APP)
    (anchor,) = anchors(cluster).values()
    cluster.delete(*(("ServiceAccount", APP) if lost == "account" else ("Secret", anchor.ref.short)))

    for requests in (1, 4):
        cluster.stop_after = requests
        assert cluster.reconcile(ref_of("ManagedToken", APP)) is None
    assert ready() == ("False", reason)

    cluster.settle()
    assert ready() == ("True", "Delivered") and cluster.accepts(cluster.token(SECRET))


def test_a_late_repair_withdraws_readiness_even_if_it_gets_no_further(cluster):
    def never_answered(_lookup):
        raise Stopped

    cluster.ready(APP)
    cluster.patch("ManagedToken", APP, spec={"bindings": [{"clusterRole": "view"}]})
    cluster.delete("ServiceAccount", APP)
    cluster.answers[GuardFault] = never_answered

    for expected in ("True", "False"):  # The first attempt is not late yet.
        assert cluster.reconcile(ref_of("ManagedToken", APP)) is None
        assert cluster.condition(APP)["status"] == expected


def test_a_late_revocation_never_says_that_the_owner_is_not_ready(cluster):
    first, before = cluster.ready(APP), len(cluster.steps)
    cluster.patch("ManagedToken", APP, {"annotations": {"tokenherd.io/revoke": "1"}})
    cluster.interrupted.add(ref_of("ManagedToken", APP))

    cluster.settle()

    assert not cluster.accepts(first)
    assert sum(isinstance(step, Report) for step in cluster.steps[before:]) == 1
