"""A token gets into no error's text, and goes to no server without TLS."""

import base64
import json
import random
import textwrap

import pytest
import yaml

from tests.support.herd import kubeconfig_text
from tokenherd.kube.clusters.registration import Registration
from tokenherd.kube.errors import ApiError


def b64(text):
    return base64.b64encode(text.encode()).decode()


def token_for(seed):
    chance = random.Random(seed)
    claims = {"jti": chance.randbytes(16).hex(), "sub": "system:serviceaccount:ci:deployer"}
    parts = (b'{"alg":"RS256"}', json.dumps(claims).encode(), chance.randbytes(256))
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


def refusal(message, reason=""):
    body = {"kind": "Status", "message": message, "reason": reason}
    return ApiError.from_status(403, json.dumps(body).encode())


def secret_with(token):
    data = {"password": b64("hunter2"), "token": b64(token)}
    return {"metadata": {"name": "a", "annotations": {"id": token[30:40]}}, "data": data}


QUOTES = {
    "plain": str,
    "base64": b64,
    "wrapped base64": lambda token: textwrap.fill(b64(token), 76, break_on_hyphens=False),
    "a kubeconfig in base64": lambda token: b64(f"users:\n- user:\n    token: {token}\n"),
    "its start": lambda token: token[:60] + "...",
    "its end": lambda token: "..." + token[-40:],
    "%v": lambda token: f"[{' '.join(map(str, token.encode()))}]",
    "%v cut off": lambda token: f"[{' '.join(map(str, token.encode()))}"[:200],
    "%#v": lambda token: f"[]byte{{{', '.join(map(hex, token.encode()))}}}",
    "%x": lambda token: token.encode().hex(),
    "% x": lambda token: token.encode().hex(" "),
    "a JSON array": lambda token: json.dumps(list(token.encode()), separators=(",", ":")),
    "JSON": lambda token: json.dumps(secret_with(token)),
    "JSON cut off": lambda token: json.dumps(secret_with(token)).partition('"token"')[0],
    "JSON in a string": lambda token: json.dumps(json.dumps(secret_with(token))),
    "YAML": lambda token: yaml.safe_dump(secret_with(token)),
    "a Go map": lambda token: f"map[password:hunter2 token:{token}]",
    "too long": lambda token: f"{token} " * 100,
}


@pytest.mark.parametrize("quote", QUOTES.values(), ids=QUOTES)
def test_a_refusal_that_quotes_the_secret_says_the_same_for_every_token(quote):
    start = 'admission webhook "policy.example.com" denied the request: bad Secret '
    errors = [refusal(start + quote(token_for(seed)), quote(token_for(seed))) for seed in range(50)]

    (text,) = {f"{error} {error!r}" for error in errors}
    assert text.startswith(start) and "(not shown)" in text
    assert not any(part in text for part in ("hunter2", b64("hunter2"), "eyJ", "ZXlK", "101", "65"))


def test_the_words_around_a_bare_token_stay():
    config = f"users:\n- user:\n    token: {token_for(0)}\n  name: a"

    assert (
        refusal(f"{config} is plain").message == "users:\n- user:\n    token: (not shown)\n  name: a is plain"
    )


@pytest.mark.parametrize(
    "message",
    [
        'roles "a" is forbidden: user "system:serviceaccount:tokenherd:tokenherd-reconciler" is attempting '
        'to grant RBAC permissions not currently held:\n{APIGroups:[""], NonResourceURLs:["/metrics"]}',
        "ValidatingAdmissionPolicy 'x' with binding 'x' denied request: CSIStorageCapacity serviceAccountUID",
        "Precondition failed: UID in precondition: 0f8a6c1e-5b7d-4e0a-9c3f-2d1b8e7a6f50, UID in object meta",
        'secrets "tokenherd-anchor-0f8a6c1e5b7d4e0a9c3f" is forbidden: exceeded quota: q, used: secrets=10',
        'Post "https://hook.policy.svc:443/validate?timeout=10s": dial tcp 10.96.12.34:443: no route',
        "metadata: {labels} must not be empty, since 2027-01-02T15:04:05Z",
        "too old resource version: 1234567890123456 (1234567890123999)",
    ],
)
def test_an_ordinary_message_is_left_as_it_is(message):
    assert refusal(message).message == message


@pytest.mark.parametrize(("scheme", "sent"), [("https", ["Bearer own", "Bearer first"]), ("http", [None])])
def test_tokenherds_own_token_for_another_cluster_needs_tls(scheme, sent):
    config = kubeconfig_text(f"{scheme}://127.0.0.1:1", "", "first").encode()

    accesses = Registration("a Secret", config, own_token=b"own").configs()

    assert [each.authorization and each.authorization.current() for each in accesses] == sent
