"""Valid inputs. They are the same in every run, so that a seed names the same mutations."""

import base64
import gzip
import json
from datetime import datetime

import yaml
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.fuzz.mutation import Encoded
from tests.fuzz.runner import SECRET
from tests.support.audit_logs import FORMS, GKE_FORMS, compact, event, event_list, lines, stamp
from tests.support.layers import LAYERS, b64
from tests.support.preflight import account, binding, role, rule, selecting, thing


def _yaml(value):
    return Encoded(lambda value: yaml.dump(value, Dumper=yaml.CSafeDumper, sort_keys=False), value)


def _json(value):
    return Encoded(compact, value)


def _base64(value):
    return Encoded(b64, value)


def _saved(encode, value):
    """As a file that is no UTF-8 text."""
    return Encoded(lambda text: encode(text).decode(errors="surrogateescape"), value)


def _gzipped(value):
    return _saved(lambda text: gzip.compress(text.encode(), 1, mtime=0), value)


def _utf16(value):
    return _saved(lambda text: text.encode("utf-16"), value)


def _jwt(claims):
    def joined(parts):
        encoded = (base64.urlsafe_b64encode(part.encode()).decode().rstrip("=") for part in parts)
        return ".".join((*encoded, SECRET))

    return Encoded(joined, [_json({"alg": "RS256", "kid": "key-1"}), _json(claims)])


def _certificate_and_key():
    key, name = Ed25519PrivateKey.from_private_bytes(bytes(32)), x509.Name.from_rfc4514_string("CN=fuzz")
    valid = datetime.fromisoformat("2026-01-01"), datetime.fromisoformat("2036-01-01")
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *valid).sign(key, None)
    key_pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
    return certificate.public_bytes(Encoding.PEM).decode(), f"# {SECRET}\n{key_pem}"


CERTIFICATE, _KEY = _certificate_and_key()
_BOUND = {"namespace": "ci", "serviceaccount": {"name": "bot", "uid": "1"}, "pod": {"name": "a", "uid": "2"}}
_TOKEN = _jwt({"aud": ["api"], "exp": 4e9, "nbf": 1, "iss": "cluster", "jti": "t1", "kubernetes.io": _BOUND})
_LEGACY = {"namespace": "ci", "secret.name": "s", "service-account.name": "bot", "service-account.uid": "1"}
_LEGACY_TOKEN = _jwt({f"kubernetes.io/serviceaccount/{key}": value for key, value in _LEGACY.items()})


def _kubeconfig(user, **cluster):
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "one",
        "clusters": [{"name": "one", "cluster": {"server": "https://cluster.invalid:6443"} | cluster}],
        "users": [{"name": "bot", "user": user}],
        "contexts": [{"name": "one", "context": {"cluster": "one", "user": "bot", "namespace": "ci"}}],
    }


_CA = {"certificate-authority-data": _base64(CERTIFICATE)}
_WITH_TOKEN = _kubeconfig({"token": _TOKEN}, **_CA)
_PLUGIN = {
    "apiVersion": "client.authentication.k8s.io/v1",
    "command": "./no-such-plug-in",
    "args": ["--password", SECRET],
    "env": [{"name": "KEY", "value": SECRET}],
    "provideClusterInfo": True,
}
_OIDC = {"id-token": _TOKEN, "client-secret": SECRET, "idp-certificate-authority": "ca.crt"}
_CONFIGS = (
    _WITH_TOKEN,
    _kubeconfig(
        {"tokenFile": "token"}, **{"certificate-authority": "ca.crt", "tls-server-name": "a.invalid"}
    ),
    _kubeconfig({"client-certificate-data": _base64(CERTIFICATE), "client-key-data": _base64(_KEY)}),
    _kubeconfig({"username": "bot", "password": SECRET}, **{"proxy-url": f"http://a:{SECRET}@proxy.invalid"}),
    _kubeconfig({"token": SECRET, "as": "a", "as-groups": ["b"], "as-user-extra": {"c/d": ["e"]}}),
    _kubeconfig(
        {"exec": _PLUGIN}, extensions=[{"name": "client.authentication.k8s.io/exec", "extension": {}}]
    ),
    _kubeconfig({"auth-provider": {"name": "oidc", "config": _OIDC}}, **{"insecure-skip-tls-verify": True}),
)
KUBECONFIGS = [*map(_yaml, _CONFIGS), *map(_json, _CONFIGS), _utf16(_yaml(_WITH_TOKEN))]

_ARGO = _json({"bearerToken": _TOKEN, "tlsClientConfig": {"insecure": False, "caData": _base64(CERTIFICATE)}})
_SECRETS = (
    thing("Secret", "a", data={"token": _base64(_LEGACY_TOKEN), "ca.crt": _base64(CERTIFICATE)}),
    thing("Secret", "a", data={"value": _base64(_yaml(_WITH_TOKEN))}),
    thing("Secret", "a", stringData={"server": "https://cluster.invalid", "config": _ARGO}),
    {"kind": "List", "items": [thing("Secret", "a", stringData={"edge-1": _yaml(_WITH_TOKEN)})]},
)
CREDENTIALS = [_TOKEN, _LEGACY_TOKEN, _yaml(_WITH_TOKEN), *map(_yaml, _SECRETS), *map(_json, _SECRETS)]
HOLDERS = [
    *CREDENTIALS,
    _ARGO,
    *(Encoded(layer, _TOKEN) for layer in LAYERS.values()),
    *(_gzipped(Encoded(layer, _base64(_ARGO))) for layer in LAYERS.values()),
]

_ISSUED = {"authentication.kubernetes.io/issued-credential-id": "JTI=t2"}
_TOKEN_REQUEST = {
    "resource": "serviceaccounts",
    "subresource": "token",
    "namespace": "ci",
    "name": "deployer",
}
_EVENTS = [
    each | {"auditID": f"id-{number}", "stageTimestamp": stamp(600 * number + 0.654321)}
    for number, each in enumerate(
        (
            event(0.123456, pod="web", annotations={"authentication.k8s.io/stale-token": "yes"}),
            event(600.123456, "", "admin", "create", _TOKEN_REQUEST, 201, annotations=_ISSUED),
            event(1200.123456, "t2", code=403, impersonatedUser={"username": "a", "extra": {"b": ["c"]}}),
            event(1800.123456, verb="update", agent='"é" {\n}', requestObject={"data": {"key": SECRET}}),
            event(2400.123456, account=None, code=401),
        )
    )
]
_LOGS = (FORMS | GKE_FORMS).values()
_FIRST_RECORDS = (
    json.JSONDecoder().raw_decode(text)[0] for form in _LOGS if (text := form(_EVENTS))[0] in "{["
)
AUDIT_LOGS = [
    *(Encoded(form, _EVENTS) for form in _LOGS),
    # As trees, so that what a cloud wraps around an event is changed too.
    *(_json(record) for record in _FIRST_RECORDS if "CONTROL_MESSAGE" not in compact(record)),
    _gzipped(Encoded(lines, _EVENTS)),
    _utf16(Encoded(lines, _EVENTS)),
]
AUDIT_POSTS = [_json(event_list(_EVENTS))]

_ADMISSION = "admissionregistration.k8s.io/v1"
_DEFINITION = {
    "group": "example.com",
    "names": {"kind": "Greeting", "plural": "greetings"},
    "scope": "Namespaced",
    "versions": [{"name": "v1", "served": True}],
}
_BUNDLES = (
    [
        role("web", rule("get list", "pods pods/log", names=["a"]), namespace="ci"),
        binding("web", "web", account("ci", "web"), namespace="ci", role_kind="Role"),
        thing("Secret", "web", stringData={"password": SECRET}, metadata={"finalizers": ["a/b"]}),
    ],
    [
        role("all", **selecting({"part": "yes"})),
        role(
            "part", rule("get", urls="/metrics/*"), rule("*", "*/scale"), metadata={"labels": {"part": "yes"}}
        ),
        binding("all", "all", account("ci", "installer"), {"kind": "Group", "name": "team"}),
    ],
    [
        thing("Namespace", "new", metadata={"annotations": {"helm.sh/hook": "pre-install"}}),
        thing(
            "CustomResourceDefinition",
            "greetings.example.com",
            "",
            "apiextensions.k8s.io/v1",
            spec=_DEFINITION,
        ),
        thing("Greeting", "hello", "new", "example.com/v1", spec={"password": SECRET}),
    ],
    [
        thing(
            "ValidatingAdmissionPolicy",
            "a",
            "",
            _ADMISSION,
            spec={"paramKind": {"apiVersion": "v1", "kind": "Secret"}},
        ),
        thing(
            "ValidatingAdmissionPolicyBinding",
            "a",
            "",
            _ADMISSION,
            spec={"policyName": "a", "paramRef": {"name": "b"}},
        ),
    ],
)
MANIFESTS = [
    sample
    for bundle in _BUNDLES
    for sample in (
        Encoded("---\n".join, [*map(_yaml, bundle)]),
        Encoded("\n".join, [*map(_json, bundle)]),
        _yaml({"apiVersion": "v1", "kind": "List", "items": bundle}),
    )
]
MANIFESTS += [
    _utf16(MANIFESTS[0]),
    Encoded(
        str,
        "kind: List\nitems:\n- &a {apiVersion: v1, kind: Pod, metadata: {name: a}}\n"
        "- {<<: *a, b: !!binary eA==}",
    ),
]
