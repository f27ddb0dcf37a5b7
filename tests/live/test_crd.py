"""The API server refuses a bad ManagedToken, and names the field."""

import subprocess

import pytest

from tests.support.herd import CRD, TOKENHERD, clean_environment
from tests.support.waiting import eventually
from tokenherd.model.text.times import parse_duration

RULE = {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}
URLS = {"nonResourceURLs": ["/metrics"], "verbs": ["get"]}
PEM = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"

REFUSED = [
    ({"token": {"lifetime": "9m59s"}}, "spec.token.lifetime", "from 10m to 8760h"),
    ({"token": {"lifetime": "8761h"}}, "spec.token.lifetime", "from 10m to 8760h"),
    ({"token": {"lifetime": "7d"}}, "spec.token.lifetime", "no unit for days"),
    ({"token": {"lifetime": 3600}}, "spec.token.lifetime", "string"),
    ({"token": {"lifetime": "99999999999h"}}, "spec.token.lifetime", "from 10m to 8760h"),
    ({"token": {"overlap": "-5m"}}, "spec.token.overlap", "duration"),
    ({"token": {"audiences": [""]}}, "spec.token.audiences[0]", "at least 1"),
    ({"serviceAccount": {"name": "Big"}}, "spec.serviceAccount.name", "lower-case"),
    ({"serviceAccount": {"name": ""}}, "spec.serviceAccount.name", "lower-case"),
    ({"serviceAccount": {"namespace": "a.b"}}, "spec.serviceAccount.namespace", "lower-case"),
    (
        {"serviceAccount": {"imagePullSecrets": [{"name": "r"}]}},
        "spec.serviceAccount.imagePullSecrets[0]",
        "unknown",
    ),
    ({"rules": [RULE | {"verbs": []}]}, "spec.rules[0].verbs", "at least 1"),
    ({"rules": [{"resources": ["pods"], "verbs": ["get"]}]}, "spec.rules[0].apiGroups", "Required"),
    ({"rules": [RULE | {"nonResourceURLs": ["/metrics"]}]}, "spec.rules[0].nonResourceURLs", "unknown field"),
    ({"rules": [RULE] * 257}, "spec.rules", "at most 256"),
    ({"bindings": [{}]}, "spec.bindings[0]", "exactly one of"),
    ({"bindings": [{"role": "a", "clusterRole": "b"}]}, "spec.bindings[0]", "exactly one of"),
    ({"bindings": [{"role": "a", "clusterWide": True}]}, "spec.bindings[0]", "needs a clusterRole"),
    (
        {"bindings": [{"clusterRole": "a", "clusterWide": True, "namespace": "n"}]},
        "spec.bindings[0]",
        "exclude",
    ),
    ({"bindings": [{"role": "a", "rules": [RULE]}]}, "spec.bindings[0]", "clusterRole and rules"),
    ({"bindings": [{"role": "a", "namespaces": []}]}, "spec.bindings[0].namespaces", "at least 1"),
    ({"bindings": [{"role": "a", "namespaces": ["*"]}]}, "spec.bindings[0].namespaces[0]", "lower-case"),
    ({"bindings": [{"role": "a", "namespaces": ["a"], "namespaceSelector": {}}]}, "bindings[0]", "exclude"),
    ({"bindings": [{"rules": [URLS]}]}, "spec.bindings[0]", "need clusterWide"),
    ({"bindings": [{"rules": [RULE | URLS], "clusterWide": True}]}, "bindings[0].rules[0]", "either"),
    ({"bindings": [{"rules": [{"verbs": ["get"]}]}]}, "spec.bindings[0].rules[0]", "either"),
    (
        {
            "bindings": [
                {"role": "a", "namespaceSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}
            ]
        },
        "matchExpressions[0]",
        "need values",
    ),
    ({"token": {"renewBefore": "24h"}}, "spec.token", "shorter than lifetime"),
    ({"token": {"renewBefore": "1s"}}, "spec.token.renewBefore", "at least 30s"),
    ({"token": {"renewBefore": "1d"}}, "spec.token.renewBefore", "such as 8h"),
    ({"expiresAt": "2027-01-08"}, "spec.expiresAt", "date-time"),
    ({"expiresAt": "2027-02-30T00:00:00Z"}, "spec.expiresAt", "date-time"),
    ({"expiresAt": "2027-01-08T17:00:00ZT"}, "spec.expiresAt", "should match"),
    ({"expiresAt": "2027-01-08T17:00:00Z", "token": {"legacy": True}}, "spec", "cannot be ended"),
    ({"expiresAt": "2027-01-08T17:00:00Z", "deletionPolicy": "Orphan"}, "spec", "never end"),
    ({"deletionPolicy": "Retain"}, "spec.deletionPolicy", "Orphan"),
    ({"serviceAccount": {"labels": {"tokenherd.io/seal": "x"}}}, "spec.serviceAccount.labels", "own"),
    (
        {"serviceAccount": {"annotations": {"iam.kubesphere.io/role": "admin"}}},
        "spec.serviceAccount.annotations",
        "on the account itself",
    ),
    ({"bindings": [{"role": "a/b"}]}, "spec.bindings[0].role", "/"),
    ({"bindings": [{"role": "a"}] * 13}, "spec.bindings", "at most 12"),
    ({"secret": {"name": "tokenherd-anchor-x"}}, "spec.secret.name", "reserved"),
    ({"secret": {"format": "json"}}, "spec.secret.format", "kubeconfig"),
    ({"secret": {"server": "http://k8s.example.com"}}, "spec.secret.server", "https://"),
    ({"secret": {"server": "https://me:pw@k8s.example.com"}}, "spec.secret.server", "no user"),
    ({"secret": {"caBundle": "LS0tLS1CRUdJTg=="}}, "spec.secret.caBundle", "not base64"),
    ({"secret": {"caBundle": PEM + "-----BEGIN PRIVATE KEY-----"}}, "spec.secret.caBundle", "private key"),
    ({"secret": {"mountPath": "etc/hub"}}, "spec.secret.mountPath", "absolute"),
    ({"cluster": "Edge.1"}, "spec.cluster", "lower-case"),
    ({"secret": {"labels": {"tokenherd.io/seal": "x"}}}, "spec.secret.labels", "tokenherd's own"),
    ({"secret": {"labels": {"app.kubernetes.io/managed-by": "x"}}}, "spec.secret.labels", "tokenherd's own"),
    ({"secret": {"labels": {"a b": "x"}}}, "spec.secret.labels", "label key"),
    ({"secret": {"labels": {"a": "x y"}}}, "spec.secret.labels.a", "should match"),
    ({"secret": {"annotations": {"tokenherd.io/marks": "{}"}}}, "spec.secret.annotations", "reserved"),
    (
        {"secret": {"annotations": {"kubernetes.io/service-account.name": "x"}}},
        "spec.secret.annotations",
        "reserved",
    ),
    ({"secret": {"data": {"kubeconfig": "x"}}}, "spec.secret.data", "tokenherd writes"),
    ({"secret": {"data": {"a/b": "x"}}}, "spec.secret.data", "only letters"),
    ({"secret": {"type": "kubernetes.io/service-account-token"}}, "spec.secret.type", "legacy token"),
    ({"secret": {"keys": {"a": "json"}}}, "spec.secret.keys.a", "kubeconfig"),
    ({"secret": {"keys": {"a/b": "token"}}}, "spec.secret.keys", "only letters"),
    ({"secret": {"keys": {"ca.crt": "ca"}}}, "spec.secret.keys", "one key must be"),
    ({"secret": {"keys": {"a": "token"}, "format": "flux"}}, "spec.secret", "exclude each other"),
    ({"secret": {"keys": {"a": "token"}, "mountPath": "/m"}}, "spec.secret", "mountPath needs"),
    ({"secret": {"adopt": True, "keys": {"a": "token"}}}, "spec.secret", "needs name and keys"),
    ({"secret": {"adopt": True, "name": "s", "keys": {"a": "token", "b": "ca"}}}, "spec.secret", "each key"),
    (
        {"secret": {"adopt": True, "name": "s", "keys": {"a": "token"}, "type": "t"}},
        "spec.secret",
        "excludes",
    ),
    ({"lifetime": "1h"}, "spec.lifetime", "unknown field"),
]


def attempt(kube, **fields):
    manifest = {
        "apiVersion": "tokenherd.io/v1alpha1",
        "kind": "ManagedToken",
        "metadata": {"name": "a"},
        **fields,
    }
    url = kube.sandbox.server + kube.path("ManagedToken", "default")
    return kube.http.post(url, json=manifest, params={"dryRun": "All", "fieldValidation": "Strict"})


@pytest.mark.parametrize(
    ("spec", "field", "hint"), REFUSED, ids=[f"{field} {hint}" for _, field, hint in REFUSED]
)
def test_bad_input_is_refused_by_field(kube, spec, field, hint):
    answer = attempt(kube, spec=spec)

    assert not answer.ok
    assert field in answer.json()["message"] and hint in answer.json()["message"]


@pytest.mark.parametrize("lifetime", ["10m", "600s", "1h30m", "1.5h", ".5h", "8760h", "600000ms"])
def test_a_lifetime_that_the_server_takes_is_one_that_tokenherd_reads(kube, lifetime):
    assert attempt(kube, spec={"token": {"lifetime": lifetime, "overlap": "0"}}).ok
    assert 600 <= parse_duration(lifetime) <= 8760 * 3600


def test_even_the_spec_is_optional(kube):
    assert attempt(kube).json()["spec"]["token"] == {"lifetime": "24h"}


def test_kubectl_explains_every_field(kube):
    def explain(field, *flags):
        return kube.kubectl("explain", field, *flags).stdout

    assert "from 10m to 8760h" in " ".join(
        eventually(lambda: explain("managedtoken.spec.token"), "the API").split()
    )

    def undescribed(node, path):
        children = node.get("items", node).get("properties", {})
        bare = [f"{path}.{name}" for name, child in children.items() if not child.get("description")]
        return bare + [
            found for name, child in children.items() for found in undescribed(child, f"{path}.{name}")
        ]

    served = kube.get("CustomResourceDefinition", "managedtokens.tokenherd.io")["spec"]["versions"][0]
    assert undescribed(served["schema"]["openAPIV3Schema"], "") == []


def test_the_command_prints_the_crd_with_no_cluster():
    environment = clean_environment() | {"KUBECONFIG": "/nonexistent"}
    assert subprocess.run([*TOKENHERD, "crds"], capture_output=True, text=True, env=environment).stdout == CRD
