"""A token's state, its place in the report, and its account's dangerous rights."""

from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from tests.support.tokens import Issuer
from tokenherd.diagnose.jwt import PublicKey, read_claims
from tokenherd.diagnose.signature import KeySet
from tokenherd.diagnose.validity import Dependencies, LiveObject
from tokenherd.inventory.advice import ClusterFlags, advice, severity
from tokenherd.inventory.findings import Findings, Found, Location
from tokenherd.inventory.verdict import Evidence, judge
from tokenherd.kube.decoding import Metadata
from tokenherd.model.marks import MANAGED_BY
from tokenherd.model.permissions import Subject
from tokenherd.preflight.rbac.objects import Rbac
from tokenherd.preflight.report.dangerous import DangerousRights
from tokenherd.search.objects import Secret, search_object

ISSUER, NOW = Issuer(), datetime(2030, 1, 1, tzinfo=UTC)
SAME, OTHER, GONE = LiveObject("uid-1"), LiveObject("uid-2"), LiveObject("")
OWN_SECRET = Location("Secret", "ci", "bot-token", "token", "a")
FLAGS = {"a": ClusterFlags("", " --cluster a=a.yaml"), "b": ClusterFlags(" --context b")}
RBAC = "rbac.authorization.k8s.io"


def judged(token, *clusters, places=(OWN_SECRET,)):
    found = Found(token, read_claims(token))
    found.locations += places
    return judge(found, [evidence(name, *known) for name, known in zip("ab", clusters, strict=False)])


def evidence(cluster, signed, has_named_key, account=None, bound_to=None):
    return Evidence(cluster, NOW.timestamp(), signed, has_named_key, Dependencies(None, account, bound_to))


def test_a_signature_fits_only_its_own_key_and_text():
    keys, token = KeySet([PublicKey(kid="of an unknown type"), ISSUER.public_key]), ISSUER.token()
    changed = f"{ISSUER.token().rpartition('.')[0]}.{token.rpartition('.')[2]}"
    assert keys.signed(token)
    assert not any(map(keys.signed, (changed, token[:-5], Issuer().token())))


@pytest.mark.parametrize(
    ("claims", "clusters", "expected"),
    [
        ({}, [(True, True, SAME)], ("alive", "Accepted", "a")),
        ({}, [(True, True, OTHER)], ("dead", "ServiceAccountReplaced", "a")),
        ({"exp": 1}, [(True, True, None)], ("dead", "Expired", "a")),
        ({}, [(True, True, None)], ("unknown", "Refused", "a")),
        ({}, [(False, True)], ("dead", "BadSignature", "a")),
        ({"exp": 1}, [(False, False)], ("foreign", "OtherCluster", None)),
        ({}, [(False, False), (True, True, GONE)], ("dead", "ServiceAccountDeleted", "b")),
        # Two clusters with one key.
        ({}, [(True, True, GONE), (True, True, SAME)], ("alive", "Accepted", "b")),
        ({}, [(True, True, GONE), (True, True, None)], ("unknown", "Refused", "b")),
        # The keys may not be read. Only the account's UID shows whose token it is.
        ({}, [(None, False, SAME)], ("unknown", "Refused", "a")),
        ({"exp": 1}, [(None, False, SAME)], ("dead", "Expired", "a")),
        ({"exp": 1}, [(None, False, GONE)], ("unknown", "Refused", None)),
        ({"exp": 1}, [(False, False, SAME)], ("unknown", "Refused", "a")),
        ({}, [], ("unknown", "Refused", None)),
    ],
)
def test_the_state(claims, clusters, expected):
    token = judged(ISSUER.token(**claims), *clusters)
    assert (token.state, token.reason, token.cluster) == expected


def test_an_id_never_shows_what_its_author_chose_to_put_there():
    inner = ISSUER.token()
    assert judged(ISSUER.token(jti=inner)).token_id.startswith("sha256-")


def test_the_worst_come_first_and_each_has_a_next_step():
    def legacy(last_used, *copies):
        secret = LiveObject("s", last_used=last_used)
        return judged(ISSUER.legacy_token(), (True, True, SAME, secret), places=(OWN_SECRET, *copies))

    def bound(account=SAME, **claims):
        return judged(ISSUER.token(**claims), (True, True, account), places=[copy])

    copy = Location("Secret", "cd", "prod", "config", "b", adoptable=True)
    release, risks = replace(copy, holder="Helm release web", adoptable=False), rights_of([{"verbs": ["*"]}])
    in_order = [
        (bound(OTHER), "Remove it, or replace it: tokenherd adopt prod -n cd --context b --cluster a=a.yaml"),
        (replace(legacy("2029-01-01"), risks=risks), "It is idle: tokenherd retire bot-token -n ci"),
        (replace(legacy("2029-12-30"), risks=risks), "Give its user a ManagedToken"),
        (bound(exp=NOW.timestamp() + 60), "It expires soon"),
        (legacy("", release), "revisions that have it. Then: tokenherd retire bot-token -n ci"),
        (legacy("2029-12-30", release), "Give its user a ManagedToken. Take it out of the release's values"),
        (judged(ISSUER.token(), (False, False)), "--cluster"),
        (bound(), "Before it expires"),
        (replace(bound(), managed=True), "does not renew this copy"),
    ]
    keys = [severity(token, NOW) for token, _ in in_order]
    assert sorted(set(keys)) == keys
    for token, words in in_order:
        assert words in advice(token, NOW, FLAGS)
    assert "tokenherd adopt" in advice(replace(bound(GONE), managed=True), NOW, FLAGS)


@pytest.mark.parametrize(
    ("known", "expected"),
    [
        (
            (True, True, GONE),
            "Remove it. Or make its account again, and replace it: tokenherd adopt prod -n cd",
        ),
        ((False, True), "Remove it from Secret cd/prod, key config."),
    ],
)
def test_adopt_is_not_suggested_as_the_cure_for_a_lost_account_or_a_bad_signature(known, expected):
    copy = Location("Secret", "cd", "prod", "config", "a", adoptable=True)
    assert advice(judged(ISSUER.token(), known, places=[copy]), NOW, FLAGS) == expected


def test_a_dead_token_in_an_annotation_is_no_reason_to_delete_the_living_one():
    old = replace(OWN_SECRET, key="backup", annotation=True)
    token = judged(
        ISSUER.legacy_token(), (True, True, SAME, LiveObject("s", holds_token=False)), places=[old]
    )
    assert advice(token, NOW, FLAGS) == "Remove it from Secret ci/bot-token, annotation backup."


@pytest.mark.parametrize(
    ("value", "metadata", "fields", "adoptable"),
    [
        ("{}\n", {}, {}, True),
        ('{{"bearerToken": "{}"}}', {}, {}, True),
        ("users: [{{user: {{token: {}}}}}]", {}, {}, True),
        ("TOKEN={};", {}, {}, False),
        ("{}", {}, {"immutable": True}, False),
        ("{}", {}, {"type": "kubernetes.io/service-account-token"}, False),
        ("{}", {"owner_references": ({"controller": True},)}, {}, False),
        ("{}", {"labels": {"argocd.argoproj.io/secret-type": "cluster", MANAGED_BY: "Helm"}}, {}, False),
        ("{}", {"labels": {MANAGED_BY: "tokenherd"}}, {}, False),
    ],
)
def test_adopt_is_suggested_only_where_it_would_work(value, metadata, fields, adoptable):
    token = ISSUER.token()
    meta = Metadata(annotations={"old": token}, **metadata)
    (found,) = search_object(
        Findings(), "a", Secret(meta, data={"k": value.format(token).encode()}, **fields)
    )
    assert [each.adoptable for each in found.locations] == [adoptable, False]


def rights_of(rules, namespace="", subject=None):
    role = {
        "kind": "ClusterRole",
        "metadata": {"name": "role"},
        "rules": [{"apiGroups": ["*"], "resources": ["*"]} | rule for rule in rules],
    }
    binding = {
        "kind": "RoleBinding" if namespace else "ClusterRoleBinding",
        "metadata": {"name": "it", "namespace": namespace},
        "roleRef": {"kind": "ClusterRole", "name": "role"},
        "subjects": [subject or {"kind": "ServiceAccount", "namespace": "ci", "name": "bot"}],
    }
    return DangerousRights(Rbac.of([role, binding])).of(Subject.of_account("ci", "bot"))


@pytest.mark.parametrize(
    ("verb", "group", "resource", "names", "namespace", "expected"),
    [
        ("*", "*", "*", [], "", [("do anything cluster-wide", True)]),
        ("*", "*", "*", [], "ci", [("do anything in ci", False)]),
        ("list", "", "secrets", [], "ci", [("read Secrets in ci", False)]),
        ("list", "", "secrets", [], "kube-system", [("read Secrets in kube-system", True)]),
        ("get", "", "secrets", ["mine"], "ci", []),
        ("get", "other.io", "secrets", [], "", []),
        ("get", "", "configmaps", [], "", []),
        ("*", "", "configmaps", [], "ci", [("use a wildcard rule in ci", False)]),
        ("get", "", "nodes/proxy", [], "", [("reach kubelets cluster-wide", True)]),
        ("get", "", "nodes/proxy", [], "ci", []),
        ("create", "", "serviceaccounts/token", ["boss"], "ci", [("mint tokens in ci", False)]),
        ("bind", RBAC, "clusterroles", ["a", "cluster-admin"], "", [("bind roles cluster-wide", True)]),
        ("patch", "apps", "deployments", [], "ci", [("run workloads in ci", False)]),
        ("create", "", "persistentvolumes", [], "", [("create PersistentVolumes cluster-wide", False)]),
    ],
)
def test_dangerous_rights(verb, group, resource, names, namespace, expected):
    rule = {"verbs": [verb], "apiGroups": [group], "resources": [resource], "resourceNames": names}
    assert [(str(risk), risk.cluster_admin) for risk in rights_of([rule], namespace)] == expected


@pytest.mark.parametrize(
    ("kind", "name", "reaches"),
    [
        ("Group", "system:serviceaccounts:ci", True),
        ("Group", "system:authenticated", True),
        ("Group", "system:serviceaccounts:cd", False),
        ("User", "system:serviceaccount:ci:bot", True),
        ("ServiceAccount", "bot", True),
        ("ServiceAccount", "other", False),
    ],
)
def test_rights_come_by_any_subject_that_fits(kind, name, reaches):
    risks = rights_of([{"verbs": ["*"]}], "ci", {"kind": kind, "name": name})
    assert [risk.binding for risk in risks] == ["RoleBinding ci/it"] * reaches
