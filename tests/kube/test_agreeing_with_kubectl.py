"""Unusual kubeconfigs and Secret manifests. The real kubectl says what each of them means."""

import base64
import json
import textwrap

import pytest

from tests.kube.test_kubeconfig import EXEC_V1, b64, document, whoami, write
from tokenherd.cli.check.input import token_in_file, token_in_secret
from tokenherd.kube.auth.kubeconfig import load_config
from tokenherd.kube.http.transport import Transport
from tokenherd.model.errors import TokenherdError

TEMPLATE = """\
apiVersion: v1
kind: Config
current-context: main
contexts:
- name: main
  context: {cluster: c, user: u}
clusters:
- name: c
  cluster:
    server: SERVER
    certificate-authority-data: CADATA
users:
- name: u
  user:
    token: TOKEN
"""

CHANGES = {
    "a binary CA": ("CADATA", "!!binary CATWICE"),
    "a binary CA, once": ("CADATA", "!!binary CADATA"),
    "a binary token": ("TOKEN", "!!binary BINARY"),
    "a CA as a list of bytes": ("CADATA", "CABYTES"),
    "a wrapped CA": ("CADATA", "|\nCAWRAPPED"),
    "a bundle with a damaged certificate": ("CADATA", "CADAMAGED"),
    "a date for a name": ("main", "2027-01-02"),
    "a time for a name": ("main", "12:30"),
    "an equals sign for a name": ("main", "="),
    "a number for a name": ("main", "123"),
    "y for a name": ("main", "y"),
    "n for false": ("    server:", "    insecure-skip-tls-verify: n\n    server:"),
    "a quoted false": ("    server:", "    insecure-skip-tls-verify: 'false'\n    server:"),
    "an unknown tag": ("TOKEN", "!secret TOKEN"),
    "an empty kind": ("kind: Config", "kind: ''"),
    "no kind": ("apiVersion: v1\nkind: Config\n", ""),
    "kind in lower case": ("kind: Config", "kind: config"),
    "a repeated key": ("    token:", "    token: first\n    token:"),
    "a merge": ("token: TOKEN", "<<: {token: TOKEN}"),
    "a null entry": ("users:\n", "users:\n-\n"),
    "a null user": ("users:\n", "users:\n- {name: other, user: null}\n"),
    "a repeated name": ("users:\n", "users:\n- {name: u}\n"),
    "an unused, unfinished plug-in": ("users:\n", "users:\n- {name: x, user: {exec: {env: [{value: a}]}}}\n"),
    "extensions": ("    server:", "    extensions: [{name: a, extension: {1: 2027-13-45}}]\n    server:"),
    "a missing tokenFile beside a token": ("    token:", "    tokenFile: absent\n    token:"),
    "a key without a certificate": ("    token:", "    client-key-data: YQ==\n    token:"),
    "a plug-in beside a token": (
        "    token:",
        f"    exec: {{command: 'false', apiVersion: {EXEC_V1}beta1}}\n    token:",
    ),
    "a slash after the server": ("SERVER", "SERVER/"),
    "a query after the server": ("SERVER", "SERVER?timeout=5s"),
    "a nameless user": ("u}", "''}", "name: u", "name: ''"),
    "a user that is not defined": ("user: u}", "user: absent}"),
    "a second document": ("TOKEN\n", "TOKEN\n---\n{{ not yaml\n"),
    "a null group": ("    token:", "    as: ada\n    as-groups: [system:masters, null]\n    token:"),
}


@pytest.mark.slow  # kubectl starts once for each.
@pytest.mark.anyio
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
async def test_a_kubeconfig_means_what_it_does_to_kubectl(kube, tmp_path, change):
    sandbox, text = kube.sandbox, TEMPLATE
    damaged = "-----BEGIN CERTIFICATE-----\nYWJj\n-----END CERTIFICATE-----\n"
    values = {
        "SERVER": sandbox.server,
        "CADATA": b64(sandbox.ca_pem),
        "CATWICE": b64(b64(sandbox.ca_pem)),
        "CABYTES": str(list(sandbox.ca_pem.encode())),
        "CAWRAPPED": textwrap.indent(base64.encodebytes(sandbox.ca_pem.encode()).decode(), " " * 6),
        "CADAMAGED": b64(damaged + sandbox.ca_pem),
        "TOKEN": sandbox.admin_token,
        "BINARY": b64(sandbox.admin_token),
    }
    for old, new in (*zip(change[::2], change[1::2], strict=True), *values.items()):
        text = text.replace(old, new)
    (path := tmp_path / "config").write_text(text)

    judged = kube.kubectl("auth", "whoami", "-o", "json", kubeconfig=path, check=False)
    try:
        async with Transport(load_config(str(path))) as transport:
            ours, why = await whoami(transport), ""
    except TokenherdError as error:
        ours, why = None, error

    theirs = None if judged.returncode else json.loads(judged.stdout)["status"]["userInfo"]["username"]
    assert ours == theirs, (why, judged.stderr)


def test_a_bare_address_is_plain_http_only_with_nothing_to_protect(tmp_path):
    def scheme(user):
        return load_config(
            write(tmp_path / "config", document({"server": "127.0.0.1:1"}, user))
        ).server.scheme

    assert (scheme({}), scheme({"token": "t"})) == ("http", "https")


SECRET = "apiVersion: v1\nkind: Secret\nmetadata: {name: a, creationTimestamp: null}\n"
MANIFESTS = {
    "stringData": SECRET + "stringData: {token: right}",
    "stringData over data": SECRET + f"stringData: {{token: right}}\ndata: {{token: {b64('wrong')}}}",
    "nulls": SECRET + "data: {other: null}\nstringData:\n  empty:\n  token: |\n    right\n",
    "wrapped base64": SECRET + "data:\n  token: |\n    cmln\n    aHQ=\n",
    "binary": SECRET + f"stringData:\ndata: {{token: !!binary {b64(b64('right'))}}}",
    "among others": "---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n---\n"
    + (SECRET + "stringData: {token: right}\n---\n"),
    "a List": "apiVersion: v1\nkind: List\nitems:\n-\n"
    + textwrap.indent(SECRET + "stringData: {token: right}", "  "),
}


@pytest.mark.parametrize("text", MANIFESTS.values(), ids=MANIFESTS)
def test_a_secrets_manifest_gives_the_token_that_kubectl_stores(kube, ns, text):
    kube.kubectl("create", "--validate=false", "-n", ns, "-f", "-", stdin=text)

    assert (
        token_in_file(text.encode(), "it", None).token == kube.secret(f"{ns}/a")["token"].strip() == "right"
    )


CONFIG = json.dumps(document({"server": "https://127.0.0.1:1"}, {"token": "right"}))
ARGO = {"BearerToken": "right", "tlsClientConfig": {"caData": None}, "awsAuthConfig": None}


@pytest.mark.parametrize(
    "data",
    [
        {"server": "https://127.0.0.1:1/", "config": json.dumps(ARGO), "token": "wrong"},
        {"value.yaml": CONFIG, "value": ""},
        {"edge-1": CONFIG, "ca.crt": "other"},
        {"config": CONFIG},
        {"kubeconfig": CONFIG, "token": "wrong"},
        {"kubeconfig": CONFIG.replace('"token"', '"tokenFile"'), "token": "right"},
    ],
    ids=["Argo CD", "Flux", "Istio", "a chosen key", "edited", "mounted"],
)
def test_a_cluster_secret_gives_the_token_that_its_consumer_sends(data):
    found = token_in_secret({key: value.encode() for key, value in data.items()}, "it", None)

    assert (found.token, found.server.server.port) == ("right", 1)
