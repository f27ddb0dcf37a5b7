"""`tokenherd check` and `kubeconfig`, on real tokens."""

import base64
import json
import time

import pytest
import yaml
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding

from tests.support.herd import kubeconfig_text
from tests.support.kube import Kube, claims
from tests.support.waiting import eventually
from tokenherd.sandbox import ReservedPort, Sandbox


@pytest.fixture
def account(kube, ns):
    kube.create("ServiceAccount", f"{ns}/bot")
    return f"{ns}/bot"


@pytest.fixture
def check(tokenherd):
    """The JSON answer, once the plain one has agreed with it and neither has shown the token."""

    def run(token, *arguments, stdin=None, **settings):
        text = (token if stdin is None else stdin) if not arguments or stdin else ""
        plain = tokenherd("check", *arguments, stdin=text, **settings)
        result = tokenherd("check", *arguments, "-o", "json", stdin=text, **settings)
        assert result.status == plain.status == (0 if result.json["works"] else 1)
        assert result.json["message"] in plain.out
        for part in token.split(".")[1:] or [token]:
            assert part not in result.out + result.err + plain.out + plain.err
        return result.json

    return run


def encoded(**values):
    return {key: base64.b64encode(value.encode()).decode() for key, value in values.items()}


def signed_again(kube, token, **changes):
    """No API server grants less than ten minutes, so this signs with the sandbox's key."""

    def segment(content):
        return base64.urlsafe_b64encode(content).rstrip(b"=").decode()

    key = serialization.load_pem_private_key((kube.sandbox.folder / "signing.key").read_bytes(), None)
    signed = f"{token.partition('.')[0]}.{segment(json.dumps(claims(token) | changes).encode())}"
    return f"{signed}.{segment(key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256()))}"


def test_it_tells_an_account_that_is_gone_from_one_that_was_replaced(kube, account, check):
    token, old_uid = kube.mint(account), kube.uid("ServiceAccount", account)
    assert check(token)["tokenID"] == claims(token)["jti"] and check(token)["works"]

    kube.delete("ServiceAccount", account)
    assert check(token)["reason"] == "ServiceAccountDeleted"  # Whatever the API server's cache says.

    new_uid = kube.create("ServiceAccount", account)["metadata"]["uid"]
    found = check(token)
    assert found["reason"] == "ServiceAccountReplaced"
    assert old_uid in found["message"] and new_uid in found["message"]


def test_a_bound_object_that_is_gone_or_replaced(kube, ns, account, check):
    kube.create("Secret", f"{ns}/peg")
    token = kube.mint(account, boundObjectRef={"apiVersion": "v1", "kind": "Secret", "name": "peg"})

    kube.delete("Secret", f"{ns}/peg")
    assert check(token)["reason"] == "BoundObjectDeleted"
    kube.create("Secret", f"{ns}/peg")
    assert check(token)["reason"] == "BoundObjectReplaced"


@pytest.mark.slow
def test_time_audience_and_damage(kube, account, check):
    token, now = kube.mint(account), int(time.time())
    for_vault = kube.mint(account, audiences=["vault"])

    assert check(signed_again(kube, token))["works"]
    assert (
        check(signed_again(kube, token, iat=now - 900, nbf=now - 900, exp=now - 300))["reason"] == "Expired"
    )
    assert check(signed_again(kube, token, nbf=now + 900))["reason"] == "NotYetValid"
    assert check(for_vault)["reason"] == "WrongAudience"
    assert check(for_vault, "--audience", "vault", stdin=for_vault)["works"]
    assert check(token, "--audience", "vault", stdin=token)["reason"] == "WrongAudience"
    assert check(token[:-8])["reason"] == "BadSignature"
    assert check(token[:300])["reason"] == "Unrecognised"
    assert check(kube.sandbox.admin_token)["user"]


def test_a_legacy_token(kube, ns, account, check):
    metadata = {"annotations": {"kubernetes.io/service-account.name": "bot"}}
    kube.create("Secret", f"{ns}/old", metadata, type="kubernetes.io/service-account-token")
    token = eventually(lambda: kube.secret(f"{ns}/old").get("token"), "a legacy token")

    found = check(token, "old", "-n", ns)
    assert found["works"] and found["legacy"] and "expiresAt" not in found

    kube.delete("Secret", f"{ns}/old")
    assert check(token)["reason"] == "BoundObjectDeleted"


def test_the_ways_to_hand_a_token_over(herd, kube, ns, check, tmp_path):
    token, sandbox = herd.ready(f"{ns}/deployer"), kube.sandbox
    config = kube.secret(f"{ns}/deployer-token")["kubeconfig"]
    (tmp_path / "a:config").write_text(config)
    argo = {"bearerToken": token, "tlsClientConfig": {"caData": encoded(ca=sandbox.ca_pem)["ca"]}}
    kube.create("Secret", f"{ns}/argo", data=encoded(server=sandbox.server, config=json.dumps(argo)))
    kube.create("Secret", f"{ns}/flux", data=encoded(value=config))
    manifest = yaml.safe_dump(kube.get("Secret", f"{ns}/deployer-token"))

    answers = [
        *(check(token, name, "-n", ns) for name in ("secret/deployer-token", "deployer", "argo", "flux")),
        *(
            check(token, stdin=text)
            for text in (config, manifest, f"Bearer {token}\r\n", token.encode("utf-16"))
        ),
        check(token, tmp_path / "a:config", KUBECONFIG=None),
    ]

    assert {(each["works"], each["tokenID"]) for each in answers} == {(True, claims(token)["jti"])}


def test_a_token_is_refused_as_an_argument_and_is_not_echoed(kube, account, tokenherd):
    token = kube.mint(account)
    for arguments, stdin, cause in [
        ([token], "", "pipe it in"),
        (["Bearer", token], "", "never a token"),
        (["abcdef.0123456789abcdef"], "", "no Secret of that name"),
        ([], encoded(token=token)["token"], "base64 -d"),
        ([], f"{token[:80]}\n{token[80:]}", "on one line"),
        ([], f"token: {token}", "neither a token"),
        ([], "", "is empty"),
    ]:
        result = tokenherd("check", *arguments, stdin=stdin)
        assert result.status == 2 and cause in result.err
        assert token[:40] not in result.err and "0123456789" not in result.err


def test_an_error_passes_on_no_terminal_escape(tokenherd):
    manifest = {"kind": "Secret", "metadata": {"name": "a"}, "data": {"\x1b[2J": ""}}

    result = tokenherd("check", stdin=json.dumps(manifest))

    assert result.status == 2 and r"its keys: \x1b[2J" in result.err


def test_a_secret_cannot_name_a_file_of_this_machine(kube, ns, tokenherd, tmp_path):
    (tmp_path / "mine").write_text(kube.sandbox.admin_token)
    config = yaml.safe_load(kubeconfig_text(kube.sandbox.server, kube.sandbox.ca_pem, ""))
    config["users"][0]["user"] = {"tokenFile": str(tmp_path / "mine")}
    kube.create("Secret", f"{ns}/mounted", data=encoded(kubeconfig=yaml.safe_dump(config)))

    result = tokenherd("check", "mounted", "-n", ns)

    assert result.status == 2 and "has no token" in result.err


def test_someone_without_rights_gets_the_verdict_and_no_guess(kube, ns, account, check, tmp_path):
    kube.create("ServiceAccount", f"{ns}/nobody")
    mine = tmp_path / "mine"
    mine.write_text(kubeconfig_text(kube.sandbox.server, kube.sandbox.ca_pem, kube.mint(f"{ns}/nobody")))
    used, unused = kube.mint(account), kube.mint(account)
    assert check(used, KUBECONFIG=mine)["works"]

    kube.delete("ServiceAccount", account)

    found = check(unused, KUBECONFIG=mine)
    assert found["reason"] == "Refused" and f"read ServiceAccount {account} (403" in " ".join(found["notes"])


def test_a_server_that_cannot_be_reached(kube, account, check, tokenherd, tmp_path):
    token, nowhere = kube.mint(account), tmp_path / "nowhere"
    with ReservedPort() as port:
        nowhere.write_text(kubeconfig_text(f"https://127.0.0.1:{port}", kube.sandbox.ca_pem, token))

        assert "yours was used" in check(token, nowhere)["notes"][0]
        assert tokenherd("check", stdin=token, KUBECONFIG=nowhere).status == 2
        assert check(signed_again(kube, token, exp=1), KUBECONFIG=nowhere)["reason"] == "Expired"


@pytest.mark.slow
def test_another_clusters_token(tools, kube, ns, check):
    with Sandbox(tools, nats=False, controller_manager=False) as sandbox:
        edge = Kube(sandbox)
        edge.create("ServiceAccount", "default/bot")
        used, unused = edge.mint("default/bot"), edge.mint("default/bot")
        for name, token in (("used", used), ("unused", unused)):
            config = kubeconfig_text(sandbox.server, sandbox.ca_pem, token)
            kube.create("Secret", f"{ns}/{name}", data=encoded(token=token, kubeconfig=config))
        from_home = kube.mint("tokenherd/tokenherd-watcher")

        assert check(used)["reason"] == "OtherCluster"
        mixed_up = kubeconfig_text(sandbox.server, sandbox.ca_pem, from_home)
        assert check(from_home, stdin=mixed_up)["reason"] == "OtherCluster"
        assert check(used, "used", "-n", ns).items() >= {("works", True), ("server", sandbox.server)}

        edge.delete("ServiceAccount", "default/bot")
        found = check(unused, "unused", "-n", ns)
        assert found["reason"] == "Refused" and "--context" in found["notes"][0]
        assert check(unused, stdin=config, KUBECONFIG=sandbox.kubeconfig)["reason"] == "ServiceAccountDeleted"


def test_kubeconfig_prints_what_was_delivered_and_its_expiry(herd, kube, ns, tokenherd):
    herd.ready(f"{ns}/deployer")
    herd.ready(f"{ns}/mounted", secret={"mountPath": "/etc/hub"})
    secret = kube.secret(f"{ns}/deployer-token")

    result = tokenherd("kubeconfig", "deployer", "-n", ns)

    assert (result.status, result.out) == (0, secret["kubeconfig"]) and secret["expiration"] in result.err
    assert tokenherd("kubeconfig", "deployer", "-n", ns, "-o", "json").json == yaml.safe_load(result.out)
    assert "/etc/hub/token" in tokenherd("kubeconfig", "mounted", "-n", ns).err
    assert tokenherd("kubeconfig", "absent", "-n", ns).status == 2


def test_a_delivered_legacy_token(herd, kube, ns, account, tokenherd):
    metadata = {"annotations": {"kubernetes.io/service-account.name": "bot"}}
    kube.create("Secret", f"{ns}/bot-legacy", metadata, type="kubernetes.io/service-account-token")
    eventually(lambda: kube.secret(f"{ns}/bot-legacy").get("token"), "a legacy token")
    kube.patch("ServiceAccount", account, {"secrets": [{"name": "bot-legacy"}]})
    herd.declare(account, token={"legacy": True})
    token_id = herd.wait_for(account, "Delivered")["status"]["tokenID"]
    herd.told(account, "token.issued")

    printed = tokenherd("kubeconfig", "bot", "-n", ns)

    assert printed.status == 0 and "no expiry" in printed.err
    assert tokenherd("check", stdin=printed.out).status == 0
    assert "alive, with no expiry" in tokenherd("audit", token_id).out


def test_kubeconfig_does_not_print_someone_elses_secret(herd, kube, ns, tokenherd):
    kube.create("Secret", f"{ns}/deployer-token", data=encoded(kubeconfig="theirs"))
    herd.declare(f"{ns}/deployer")
    herd.wait_for(f"{ns}/deployer", "Conflict")

    result = tokenherd("kubeconfig", "deployer", "-n", ns)

    assert (result.status, result.out) == (1, "") and "Conflict" in result.err
