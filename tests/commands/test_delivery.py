"""`tokenherd token`, `kubeconfig --exec` and `sync`."""

import gc
import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.guides import write_program
from tests.support.herd import TOKENHERD, kubeconfig_text
from tests.support.kube import claims
from tests.support.waiting import eventually
from tokenherd.sandbox import Child


@pytest.fixture
def reader(kube, ns, tmp_path):
    """Gives a kubeconfig with some verbs on one Secret, and no other right."""

    def reader(verbs="get", secret="app-token"):
        rule = {
            "apiGroups": [""],
            "resources": ["secrets"],
            "resourceNames": [secret],
            "verbs": verbs.split(","),
        }
        kube.create("ServiceAccount", f"{ns}/reader")
        kube.create("Role", f"{ns}/reader", rules=[rule])
        subjects = [{"kind": "ServiceAccount", "name": "reader", "namespace": ns}]
        kube.create(
            "RoleBinding", f"{ns}/reader", roleRef={"kind": "Role", "name": "reader"}, subjects=subjects
        )
        token = kube.mint(f"{ns}/reader")
        (path := tmp_path / "my login").write_text(
            kubeconfig_text(kube.sandbox.server, kube.sandbox.ca_pem, token)
        )
        eventually(
            lambda: kube.kubectl("auth", "can-i", "get", f"secret/{secret}", "-n", ns, kubeconfig=path),
            "RBAC",
        )
        return path

    return reader


@pytest.fixture
def sync(ns, environment, tmp_path):
    """Starts `sync` with a shell script, in which $0 is a file to write to."""
    started = []

    def start(script, *flags, **settings):
        command = [
            *TOKENHERD,
            "sync",
            "app",
            "-n",
            ns,
            *flags,
            "--",
            "sh",
            "-c",
            script,
            str(tmp_path / "copy"),
        ]
        env = environment | {key: str(value) for key, value in settings.items()}
        started.append(Child(command, log=tmp_path / "log", env=env, name="sync"))
        return started[-1]

    start.copies = lambda: (tmp_path / "copy").read_text().split()
    (tmp_path / "copy").touch()
    yield start
    for child in started:
        child.kill()


def rotate(herd, where, old):
    herd.kube.patch(
        "ManagedToken", where, {"metadata": {"annotations": {"tokenherd.io/revoke": claims(old)["jti"]}}}
    )
    return herd.token(where, other_than=old)


def test_token_prints_it_in_each_form_with_only_the_right_to_get_the_secret(
    tokenherd, herd, kube, ns, reader
):
    token, login = herd.ready(f"{ns}/app"), reader()
    asking = json.dumps({"apiVersion": "client.authentication.k8s.io/v1beta1"})

    assert tokenherd("token", "app", "-n", ns, KUBECONFIG=login).out == f"{token}\n"
    assert (
        tokenherd("token", "secret", "app-token", "-n", ns, "-ojson").json["tokenID"] == claims(token)["jti"]
    )
    assert tokenherd("token", f"{ns}/app", "-o", "exec-credential", KUBERNETES_EXEC_INFO=asking).json == {
        "apiVersion": "client.authentication.k8s.io/v1beta1",
        "kind": "ExecCredential",
        "status": {"token": token, "expirationTimestamp": kube.secret(f"{ns}/app-token")["expiration"]},
    }
    assert "secret/NAME" in tokenherd("token", "other", "-n", ns, KUBECONFIG=login).err


def test_the_keys_that_a_spec_chose_are_followed(tokenherd, herd, kube, ns):
    herd.declare(f"{ns}/app", secret={"name": "chosen", "keys": {"value": "kubeconfig"}})
    herd.wait_for(f"{ns}/app", "Delivered")
    delivered = kube.secret(f"{ns}/chosen")["value"]

    assert tokenherd("kubeconfig", "app", "-n", ns).out == delivered
    assert (
        tokenherd("token", "app", "-n", ns).out.strip()
        == yaml.safe_load(delivered)["users"][0]["user"]["token"]
    )


def test_a_dead_token_or_someone_elses_secret_is_never_handed_on(tokenherd, herd, kube, ns, reader):
    herd.ready(f"{ns}/off")
    tokenherd("disable", "off", "-n", ns)
    kube.create("Secret", f"{ns}/app-token", stringData={"token": "theirs"})

    disabled = tokenherd("token", "off", "-n", ns)
    foreign = tokenherd("token", "app", "-n", ns, KUBECONFIG=reader())

    assert (disabled.status, disabled.out) == (foreign.status, foreign.out) == (1, "")
    assert "Disabled" in disabled.err


@pytest.mark.slow
def test_real_kubectl_follows_a_revocation_with_a_kubeconfig_that_holds_no_secret(
    tokenherd, herd, kube, ns, reader, tmp_path, monkeypatch
):
    first, login = herd.ready(f"{ns}/app", secret={"mountPath": "/etc/hub"}), reader()
    # The depth is bounded, in case the plug-in fails to notice that it starts itself.
    write_program(
        tmp_path, "tokenherd", f'((DEPTH < 3)) && DEPTH=$((DEPTH + 1)) exec {shlex.join(TOKENHERD)} "$@"'
    )
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    printed = tokenherd("kubeconfig", "app", "-n", ns, "--exec", KUBECONFIG=login, PATH=tmp_path).out
    (path := tmp_path / "exec").write_text(printed)
    config = yaml.safe_load(printed)

    def token_id():
        user = json.loads(kube.kubectl("auth", "whoami", "-ojson", kubeconfig=path).stdout)["status"][
            "userInfo"
        ]
        assert user["username"] == f"system:serviceaccount:{ns}:app"
        return user["extra"]["authentication.kubernetes.io/credential-id"]

    assert [list(each["user"]) for each in config["users"]] == [["exec"]] and first[-30:] not in printed
    assert token_id() == [f"JTI={claims(first)['jti']}"]
    second = rotate(herd, f"{ns}/app", first)
    assert token_id() == [f"JTI={claims(second)['jti']}"]

    config["contexts"][0]["name"] = "it"
    login.write_text(yaml.safe_dump(config))  # The login that it names is now itself.
    assert (
        "needs this token to fetch it"
        in kube.kubectl("get", "--raw=/api", kubeconfig=path, check=False).stderr
    )


@pytest.mark.parametrize("verbs", ["get,watch", pytest.param("get", marks=pytest.mark.slow)])
def test_sync_hands_on_each_value_once_and_only_on_standard_input(
    verbs, herd, kube, ns, reader, sync, tmp_path
):
    tokens = [herd.ready(f"{ns}/app")]
    running = sync('{ env; echo "$@"; } >> "$0.seen"; { cat; echo; } >> "$0"', KUBECONFIG=reader(verbs))
    eventually(lambda: sync.copies() == tokens, "the first copy")

    kube.patch("Secret", f"{ns}/app-token", {"metadata": {"labels": {"unrelated": "change"}}})
    tokens.append(rotate(herd, f"{ns}/app", tokens[-1]))
    eventually(lambda: sync.copies() == tokens, "the second copy")
    kube.delete("Secret", f"{ns}/app-token")
    tokens.append(herd.token(f"{ns}/app", other_than=tokens[-1]))
    eventually(lambda: sync.copies() == tokens, "the third copy")

    assert running.stop() == 0
    said = running.log.read_text() + (tmp_path / "copy.seen").read_text()
    assert "sh took the token" in said and not [token for token in tokens if token[-30:] in said]
    watches = [
        each
        for each in map(json.loads, kube.requests_logged())
        if each["verb"] == "watch" and each["user"].get("username") == f"system:serviceaccount:{ns}:reader"
    ]
    assert {each["responseStatus"]["code"] for each in watches} == {200 if "watch" in verbs else 403}


@pytest.mark.slow
def test_sync_tries_again_after_a_failure_and_kills_a_command_that_hangs(herd, ns, sync, tmp_path):
    token = herd.ready(f"{ns}/app")
    script = """
        mkdir "$0.1" 2>/dev/null && exit 7
        mkdir "$0.2" 2>/dev/null && { sleep 600 & echo $! > "$0.child"; wait; }
        cat >> "$0"
    """

    running = sync(script, "--timeout=1s")

    eventually(lambda: sync.copies() == [token], "the third try")
    assert "exited with status 7. Trying again in 1 s." in running.log.read_text()
    assert "was killed after 1 s. Trying again in 2 s." in running.log.read_text()
    state = subprocess.run(
        ["ps", "-o", "stat=", "-p", Path(f"{tmp_path}/copy.child").read_text().strip()], capture_output=True
    )
    assert state.stdout.strip()[:1] in (b"", b"Z")


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        ("app -- true", 0, "true took the token"),
        ("app -- false", 1, "exited with status 1"),
        ("app --key tokne -- true", 2, "has no key tokne; it has ca.crt"),
        ("app -- no-such-program", 2, "there is no program"),
        ("other -- true", 2, "there is no ManagedToken"),
        ("secret/other -- true", 1, "There is no Secret"),
    ],
)
def test_sync_once_says_how_it_went(arguments, status, said, tokenherd, once):
    done = tokenherd("sync", "--once", "-n", once, *arguments.split())

    assert done.status == status and said in done.err


@pytest.mark.parametrize("script", ["head -c1 >/dev/null", "test $(wc -c) = 500000"])
def test_the_command_of_sync_may_read_all_or_a_part(script, tokenherd, kube, ns, caplog):
    kube.create("Secret", f"{ns}/large", stringData={"token": "x" * 500_000})  # More than a pipe holds.

    done = tokenherd("sync", "--once", "-n", ns, "secret/large", "--", "sh", "-c", script)
    gc.collect()  # asyncio logs a lost error when its future is freed.

    assert (done.status, len(done.err.splitlines()), caplog.messages) == (0, 1, [])


@pytest.fixture(scope="module")
def once(herd, kube):
    herd.ready(f"{(ns := kube.namespace())}/app")
    return ns
