"""Kubeconfigs as people have them. The real API server says whom it takes each request for."""

import base64
import json
import os
import ssl
import subprocess
import sys
import tempfile
import traceback
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

import anyio
import pytest
import yaml
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from yarl import URL

from tests.support.proxies import connect_proxy, https_server, reverse_proxy
from tests.support.waiting import eventually
from tokenherd.kube.auth import credentials, reloading_file
from tokenherd.kube.auth.kubeconfig import load_config
from tokenherd.kube.auth.proxy import proxy_from_environment
from tokenherd.kube.errors import Unreachable
from tokenherd.kube.http.transport import Transport
from tokenherd.model.errors import TokenherdError
from tokenherd.model.objects import Endpoint
from tokenherd.sandbox.certificates import Authority

pytestmark = pytest.mark.anyio

EXEC_V1 = "client.authentication.k8s.io/v1"
SPILLED = "eyJhbGciOiJSUzI1NiJ9.hunter2"  # A token whose key was lost, and so continues the line above.
NO_HOSTS = ("", "xn--", "xn--a.b", "a..b", "a" * 64, "[::1")


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path):
    for name in ("HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy", "KUBERNETES_SERVICE_HOST"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(reloading_file, "REREAD_SECONDS", 0)
    monkeypatch.setattr(credentials, "MIN_ISSUE_INTERVAL_SECONDS", 0)


def b64(text):
    return base64.b64encode(text.encode()).decode()


def document(cluster, user):
    return {
        "current-context": "main",
        "contexts": [{"name": "main", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": user}],
    }


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else yaml.safe_dump(content))
    return str(path)


@pytest.fixture
def kubeconfig(sandbox, tmp_path):
    """Writes a kubeconfig for the sandbox with this user, and these changes to its cluster."""

    def make(user=None, cluster=None, path="config"):
        reach = {"server": sandbox.server, "certificate-authority-data": b64(sandbox.ca_pem)} | (
            cluster or {}
        )
        return write(tmp_path / path, document(reach, user or {"token": sandbox.admin_token}))

    return make


@pytest.fixture
def connect(kubeconfig):
    return lambda user=None, cluster=None: Transport(load_config(kubeconfig(user, cluster)))


@pytest.fixture
async def account(sandbox):
    """A new ServiceAccount's user name and a token for it."""
    accounts, name = "/api/v1/namespaces/default/serviceaccounts", f"access-{uuid.uuid4().hex[:8]}"
    async with Transport(load_config(str(sandbox.kubeconfig))) as admin:
        await admin.request("POST", accounts, body={"metadata": {"name": name}})
        minted = json.loads(await admin.request("POST", f"{accounts}/{name}/token", body={}))
    return f"system:serviceaccount:default:{name}", minted["status"]["token"]


async def user_info(transport, **options):
    reviews = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
    return json.loads(await transport.request("POST", reviews, body={}, **options))["status"]["userInfo"]


async def whoami(transport, **options):
    return (await user_info(transport, **options))["username"]


class TestFinding:
    @pytest.fixture
    def pod(self, sandbox, tmp_path, monkeypatch):
        folder = tmp_path / "serviceaccount"
        write(folder / "token", sandbox.admin_token)
        write(folder / "ca.crt", sandbox.ca_pem)
        write(folder / "namespace", "herd")
        monkeypatch.setenv("TOKENHERD_SERVICEACCOUNT_DIR", str(folder))
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(URL(sandbox.server).port))
        return folder

    async def test_a_pod_follows_its_token(self, pod, sandbox, account):
        access = load_config(None)
        assert (access.in_cluster, access.namespace) == (True, "herd")
        async with Transport(access) as transport:
            assert await whoami(transport) == "admin"
            write(pod / "token", account[1])
            assert await whoami(transport) == account[0]
            assert transport.endpoint() == Endpoint("https://kubernetes.default.svc", sandbox.ca_pem)

    def test_a_pods_server_is_a_host_of_either_family_and_a_port(self, pod, monkeypatch):
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "6443")
        assert load_config(None).server == URL("https://[::1]:6443")
        monkeypatch.delenv("KUBERNETES_SERVICE_PORT")
        with pytest.raises(TokenherdError, match="but not KUBERNETES_SERVICE_PORT"):
            load_config(None)

    def test_a_pod_loads_no_generated_models(self, pod):
        check = (
            "import sys; from tokenherd.cli.services.process import load_config; "
            "assert load_config(None).in_cluster and 'kubernetes_asyncio.client.models' not in sys.modules"
        )
        subprocess.run([sys.executable, "-c", check], check=True)

    def test_the_home_folder_comes_after_the_pod(self, pod, kubeconfig):
        home = Path(kubeconfig(path=".kube/config"))
        assert load_config(None).in_cluster
        assert not load_config(None, context="main").in_cluster
        (pod / "token").unlink()
        assert (load_config(None).in_cluster, load_config(None).namespace) == (False, "default")
        home.unlink()
        with pytest.raises(TokenherdError, match="automountServiceAccountToken"):
            load_config(None)

    async def test_the_first_file_wins_and_paths_belong_to_their_file(self, sandbox, tmp_path, account):
        write(tmp_path / "clusters/ca.crt", sandbox.ca_pem)
        write(tmp_path / "users/token", account[1] + "\n")
        contexts = [
            {"name": "mine", "context": {"cluster": "c", "user": "u", "namespace": "first"}},
            {"name": "other", "context": {"cluster": "c", "user": "u", "namespace": "other"}},
        ]
        cluster = {"server": sandbox.server, "certificate-authority": "ca.crt"}
        files = [
            str(tmp_path / "missing"),
            "",
            write(tmp_path / "empty", ""),
            write(
                tmp_path / "clusters/config",
                {"current-context": "", "clusters": [{"name": "c", "cluster": cluster}]},
            ),
            write(tmp_path / "contexts", {"current-context": "mine", "contexts": contexts, "users": None}),
            write(tmp_path / "users/config", {"users": [{"name": "u", "user": {"tokenFile": "token"}}]}),
            write(tmp_path / "last", document({"server": "https://127.0.0.1:1"}, {"token": "loses"})),
        ]

        access = load_config(os.pathsep.join(files))

        assert (access.namespace, str(access.server)) == ("first", sandbox.server)
        assert load_config(os.pathsep.join(files), "other").namespace == "other"
        async with Transport(access) as transport:
            assert await whoami(transport) == account[0]

    @pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
    @pytest.mark.parametrize("dump", [yaml.safe_dump, lambda config: json.dumps(config, indent="\t")])
    async def test_files_saved_on_windows(self, sandbox, tmp_path, encoding, dump):
        config = document(
            {"server": sandbox.server, "certificate-authority": "ca.crt"}, {"tokenFile": "token"}
        )
        (tmp_path / "config").write_text(dump(config), encoding, newline="\r\n")
        (tmp_path / "ca.crt").write_text(sandbox.ca_pem, "utf-8-sig", newline="\r\n")
        (tmp_path / "token").write_text(sandbox.admin_token + "\n", "utf-8-sig", newline="\r\n")
        async with Transport(load_config(str(tmp_path / "config"))) as transport:
            assert await whoami(transport) == "admin"
            assert transport.endpoint().ca_pem == sandbox.ca_pem


class TestBadInput:
    SECRET = "hunter2"

    def refusal(self, path):
        with pytest.raises(TokenherdError) as caught:
            load_config(path)
        assert path in str(caught.value) and "\n" not in str(caught.value)
        assert self.SECRET not in "".join(traceback.format_exception(caught.value)).replace(path, "")
        return str(caught.value)

    @pytest.mark.parametrize(
        ("text", "cause"),
        [
            ("users:\n- user: {token: hunter2 ]", "line 2: invalid YAML"),
            ("users:\n- user: {token: !!int hunter2}", "not a !!int"),
            ("users:\n- user: {token: [hunter2]}", "$.users[0].user.token"),
            ("hunter2\0", "control characters"),
            ("hunter2", "not a valid kubeconfig"),
            ("kind: Secret", "its kind is not Config"),
            ("users: [{name: a}, {name: a}]", "two users named 'a'"),
            ("contexts: [{name: a}]", "no current-context is set and none was asked for; the choices are a"),
            ("{current-context: b, contexts: [{name: a}]}", "no context named 'b'"),
            (f"contexts:\n- name: a\n    {SPILLED}", "the choices are a (not shown)"),
            (f"current-context: a\n  {SPILLED}\ncontexts: [{{name: a}}]", "named 'a (not shown)'"),
            (f"users: [{{name: a {SPILLED}}}, {{name: a {SPILLED}}}]", "named 'a (not shown)'"),
            ("", "is empty"),
        ],
    )
    def test_a_bad_file(self, tmp_path, text, cause):
        assert cause in self.refusal(write(tmp_path / "config", text))

    @pytest.mark.parametrize(
        ("cluster", "user", "cause"),
        [
            *(({"server": host}, {}, "server must be a URL") for host in NO_HOSTS),
            *(({"proxy-url": f"http://me:hunter2@{host}"}, {}, "is not a URL") for host in NO_HOSTS),
            ({"server": "https://me:hunter2@127.0.0.1"}, {}, "must not hold a user name"),
            ({"proxy-url": "socks5://me:hunter2@127.0.0.1:1"}, {}, "only http and https proxies"),
            ({"certificate-authority": "gone.crt"}, {}, "gone.crt cannot be read: No such file"),
            ({"certificate-authority-data": b64("hunter2")}, {}, "holds no PEM certificate"),
            ({"certificate-authority": "ca", "insecure-skip-tls-verify": True}, {}, "remove one"),
            ({}, {"client-key-data": "hunter2!"}, "client-key-data is not base64"),
            ({}, {"client-key": "-----BEGIN KEY-----hunter2"}, "must name a file"),
            ({}, {"client-certificate": "me.crt"}, "no client-key"),
            ({}, {"token": "hunter2\nhunter2"}, "not one line"),
            ({}, {"tokenFile": "eyJhunter2"}, "must name a file"),
            ({}, {"as-groups": ["ops"]}, "need `as`"),
            ({}, {"auth-provider": {"name": "gcp"}}, "use its exec plug-in"),
            ({}, {"exec": {"command": "x", "apiVersion": "v1alpha1"}}, "exec.apiVersion must be"),
            (
                {},
                {"exec": {"command": "x", "apiVersion": EXEC_V1, "interactiveMode": "Always"}},
                "no terminal",
            ),
        ],
    )
    def test_a_bad_entry(self, tmp_path, cluster, user, cause):
        config = document({"server": "https://127.0.0.1:1"} | cluster, user)
        assert cause in self.refusal(write(tmp_path / "config", config))

    def test_no_file(self, tmp_path):
        assert "there is no kubeconfig" in self.refusal(str(tmp_path / "missing"))
        assert "Is a directory" in self.refusal(str(tmp_path))

    @pytest.mark.parametrize("encode", [str, b64])
    def test_content_in_place_of_a_path(self, encode):
        with pytest.raises(TokenherdError, match="take a path, not the content"):
            load_config(encode("apiVersion: v1\nusers: [{user: {token: hunter2}}]"))

    def test_a_key_with_a_passphrase(self, sandbox, kubeconfig):
        certificate, key = sandbox.issue_client_certificate("ada")
        locked = serialization.load_pem_private_key(key.encode(), None).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.BestAvailableEncryption(b"hunter2"),
        )
        user = {"client-certificate-data": b64(certificate), "client-key-data": b64(locked.decode())}
        assert "needs a passphrase" in self.refusal(kubeconfig(user))

    def test_a_repr_shows_no_credential(self, kubeconfig):
        access = load_config(kubeconfig({"token": "hunter2"}, {"proxy-url": "http://me:hunter2@127.0.0.1:1"}))
        assert self.SECRET not in f"{access!r} {access.authorization!r} {Transport(access)!r}"


class TestStoredCredentials:
    async def test_a_token_file_is_followed_and_outlives_a_gap(self, connect, sandbox, tmp_path, account):
        write(tmp_path / "token", sandbox.admin_token)
        async with connect({"tokenFile": "token", "token": "the-file-wins"}) as transport:
            write(tmp_path / "token", "")
            assert await whoami(transport) == "admin"
            write(tmp_path / "token", account[1])
            assert await whoami(transport) == account[0]

    async def test_a_401_reads_the_file_at_once(self, connect, sandbox, tmp_path, monkeypatch):
        monkeypatch.setattr(reloading_file, "REREAD_SECONDS", 3600)
        write(tmp_path / "token", "dead")
        async with connect({"tokenFile": "token"}) as transport:
            write(tmp_path / "token", sandbox.admin_token)
            assert await whoami(transport) == "admin"

    @pytest.mark.parametrize("has_memory_files", [True, False])
    async def test_an_inline_key_is_left_on_no_disk(
        self, connect, sandbox, tmp_path, monkeypatch, has_memory_files
    ):
        if not has_memory_files:
            monkeypatch.delattr(os, "memfd_create", raising=False)
        (tmp_path / "temp").mkdir()
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temp"))
        certificate, key = sandbox.issue_client_certificate("ada")
        async with connect(
            {"client-certificate-data": b64(certificate), "client-key-data": b64(key)}
        ) as transport:
            assert await whoami(transport) == "ada"
            assert not list((tmp_path / "temp").iterdir())

    async def test_certificate_files_are_followed_once_both_are_replaced(self, connect, sandbox, tmp_path):
        old, new = sandbox.issue_client_certificate("ada"), sandbox.issue_client_certificate("bob")
        write(tmp_path / "me.crt", old[0])
        write(tmp_path / "me.key", old[1])
        async with connect({"client-certificate": "me.crt", "client-key": "me.key"}) as transport:
            assert await whoami(transport) == "ada"
            write(tmp_path / "me.crt", new[0])
            assert await whoami(transport) == "ada"
            write(tmp_path / "me.key", new[1])
            assert await whoami(transport) == "bob"

    async def test_one_file_may_hold_certificate_and_key(self, connect, sandbox, tmp_path):
        write(tmp_path / "me.pem", "".join(sandbox.issue_client_certificate("ada")))
        async with connect({"client-certificate": "me.pem", "client-key": "me.pem"}) as transport:
            assert await whoami(transport) == "ada"

    async def test_impersonation(self, connect, sandbox):
        extra = {"example.com/team": ["a", "b"]}
        fields = {"as": "zoë", "as-uid": "42", "as-groups": ["ops", "dev"], "as-user-extra": extra}
        async with connect({"token": sandbox.admin_token} | fields) as transport:
            assert await user_info(transport) == {
                "username": "zoë",
                "uid": "42",
                "groups": ["ops", "dev", "system:authenticated"],
                "extra": extra,
            }

    def test_plain_http_gets_no_credentials(self, kubeconfig):
        assert load_config(kubeconfig(cluster={"server": "http://127.0.0.1:1"})).authorization is None


class OldAuthority(Authority):
    """As old cluster installers made them: basic constraints that are not critical, and no key usage."""

    def _builder(self, subject, key, *, is_authority):
        now = datetime.now(UTC)
        return x509.CertificateBuilder(
            self._name,
            subject,
            key.public_key(),
            x509.random_serial_number(),
            now - timedelta(1),
            now + timedelta(1),
        ).add_extension(x509.BasicConstraints(ca=is_authority, path_length=None), critical=False)


class TestTls:
    async def test_a_ca_file_is_followed_and_only_its_certificates_are_passed_on(
        self, connect, sandbox, tmp_path
    ):
        other = Authority()
        write(tmp_path / "ca.pem", other.pem)
        async with connect(
            cluster={"certificate-authority-data": None, "certificate-authority": "ca.pem"}
        ) as transport:
            with pytest.raises(Unreachable, match="its certificate is not trusted"):
                await whoami(transport)
            write(
                tmp_path / "ca.pem", f"# a comment\n{other.pem}{other.issue_for_server()[1]}{sandbox.ca_pem}"
            )
            assert await whoami(transport) == "admin"
            assert transport.endpoint() == Endpoint(sandbox.server, other.pem + sandbox.ca_pem)

    async def test_tls_server_name(self, connect):
        async with connect(cluster={"tls-server-name": "kubernetes.default.svc"}) as transport:
            assert await whoami(transport) == "admin"
            assert transport.endpoint().tls_server_name == "kubernetes.default.svc"
        async with connect(cluster={"tls-server-name": "another.test"}) as transport:
            with pytest.raises(Unreachable, match=r"not valid for 'another\.test'"):
                await whoami(transport)

    async def test_verification_is_skipped_only_on_request(self, connect, sandbox):
        async with connect(cluster={"certificate-authority-data": None}) as transport:
            with pytest.raises(Unreachable, match="not trusted"):
                await whoami(transport)
            assert transport.endpoint() == Endpoint(sandbox.server)
        async with connect(
            cluster={"certificate-authority-data": None, "insecure-skip-tls-verify": True}
        ) as transport:
            assert await whoami(transport) == "admin"
            assert transport.endpoint() == Endpoint(sandbox.server, insecure=True)

    async def test_a_ca_that_strict_verification_refuses(self, connect, sandbox):
        async with reverse_proxy(sandbox, authority=OldAuthority()) as old:
            strict = ssl.create_default_context(cadata=old.ca_pem)
            strict.verify_flags |= ssl.VERIFY_X509_STRICT
            with pytest.raises(ssl.SSLCertVerificationError):
                await anyio.connect_tcp("127.0.0.1", URL(old.url).port, ssl_context=strict)
            async with connect(
                cluster={"server": old.url, "certificate-authority-data": b64(old.ca_pem)}
            ) as transport:
                assert await whoami(transport) == "admin"

    async def test_a_certificate_is_trusted_without_its_root(self, connect, sandbox):
        pinned = (sandbox.folder / "apiserver.crt").read_text()
        async with connect(cluster={"certificate-authority-data": b64(pinned)}) as transport:
            assert await whoami(transport) == "admin"


class TestProxies:
    async def test_proxy_url_with_a_password(self, connect, sandbox):
        async with connect_proxy(sandbox, authorization=f"Basic {b64('me:hunter@2')}") as proxy:
            async with connect(
                cluster={"proxy-url": proxy.url.replace("//", "//me:hunter%402@")}
            ) as transport:
                assert await whoami(transport) == "admin"
                assert transport.endpoint().proxy_url == proxy.url
            async with connect(cluster={"proxy-url": proxy.url.replace("//", "//me:hunter3@")}) as transport:
                with pytest.raises(Unreachable, match=f"the proxy {proxy.url}: the proxy answered 407"):
                    await whoami(transport)

    async def test_a_proxy_that_speaks_tls(self, connect, sandbox):
        async with connect_proxy(sandbox, authority=Authority()) as proxy:
            cluster = {
                "proxy-url": proxy.url,
                "certificate-authority-data": b64(sandbox.ca_pem + proxy.ca_pem),
            }
            async with connect(cluster=cluster) as transport:
                assert await whoami(transport) == "admin"
        assert len(proxy.seen) == 1

    async def test_https_proxy_is_used_but_not_for_loopback_and_is_not_passed_on(
        self, connect, sandbox, monkeypatch
    ):
        async with connect_proxy(sandbox) as proxy:
            monkeypatch.setenv("HTTPS_PROXY", proxy.url)
            async with connect() as transport:
                assert await whoami(transport) == "admin"
            server = URL("https://api.cluster.test:6443")  # A name that only this proxy knows.
            assert proxy_from_environment(server) == URL(proxy.url)
            async with connect(cluster={"server": str(server), "tls-server-name": "localhost"}) as transport:
                assert await whoami(transport) == "admin"
                assert transport.endpoint().proxy_url == ""
        assert proxy.seen == ["CONNECT api.cluster.test:6443 HTTP/1.1"]

    @pytest.mark.parametrize(
        ("no_proxy", "host", "direct"),
        [
            ("*", "a.test", True),
            ("b.test, A.test", "a.test", True),
            ("a.test", "api.a.test", True),
            ("a.test", "banana.test", False),
            (".a.test", "a.test", False),
            ("*.a.test", "api.a.test", True),
            ("a.test:443", "a.test", True),
            ("a.test:443", "a.test:6443", False),
            ("192.0.2.0/25", "192.0.2.1", True),
            ("192.0.2.0/25", "192.0.2.200", False),
            ("2001:db8::/32", "[2001:db8::1]", True),
        ],
    )
    def test_no_proxy(self, monkeypatch, no_proxy, host, direct):
        monkeypatch.setenv("https_proxy", "127.0.0.1:1")
        monkeypatch.setenv("no_proxy", no_proxy)
        assert proxy_from_environment(URL(f"https://{host}")) == (
            None if direct else URL("http://127.0.0.1:1")
        )


@pytest.mark.skipif(sys.platform == "win32", reason="the plug-ins are shell scripts")
class TestExecPlugins:
    class Plugin:
        """A script beside the kubeconfig. It counts its runs, runs `before`, and prints what it was given."""

        def __init__(self, folder, before="", **config):
            self.folder = folder
            script = f'#!/bin/sh\ncd "{folder}"\necho run >> runs\n{before}\ncat answer\n'
            Path(write(folder / "bin/login", script)).chmod(0o700)
            self.user = {"exec": {"apiVersion": EXEC_V1, "command": "./bin/login", "env": None} | config}

        def answers(self, lasting=None, **status):
            if lasting is not None:
                status["expirationTimestamp"] = f"{datetime.now(UTC) + timedelta(seconds=lasting):%FT%TZ}"
            answer = {"apiVersion": EXEC_V1, "kind": "ExecCredential", "status": status}
            write(self.folder / "answer", json.dumps(answer))
            return self

        @property
        def runs(self):
            return len((self.folder / "runs").read_text().split())

    async def test_one_run_serves_many_requests_and_one_more_follows_their_401s(
        self, connect, sandbox, tmp_path
    ):
        self.Plugin(tmp_path).answers(token=sandbox.admin_token)
        (tmp_path / "answer").rename(tmp_path / "second")
        plugin = self.Plugin(tmp_path, '[ "$(wc -l < runs)" -eq 1 ] || cp second answer').answers(
            token="dead"
        )
        async with connect(plugin.user) as transport:
            async with anyio.create_task_group() as requests:
                for _ in range(20):
                    requests.start_soon(whoami, transport)
            assert await whoami(transport) == "admin"
        assert plugin.runs == 2

    async def test_it_runs_again_only_near_expiry(self, connect, sandbox, tmp_path):
        plugin = self.Plugin(tmp_path).answers(token=sandbox.admin_token, lasting=5)
        async with connect(plugin.user) as transport:
            assert await whoami(transport) == "admin"
            certificate, key = sandbox.issue_client_certificate("ada")
            plugin.answers(clientCertificateData=certificate, clientKeyData=key, lasting=60)
            assert [await whoami(transport), await whoami(transport)] == ["ada", "ada"]
        assert plugin.runs == 2

    async def test_what_it_is_told(self, connect, sandbox, tmp_path):
        record = 'printf "%s\\n" "$1" "$REGION" "$HOME" "$(cat)" "$KUBERNETES_EXEC_INFO" > told'
        settings = {
            "args": ["a b"],
            "env": [{"name": "REGION", "value": "north"}],
            "provideClusterInfo": True,
        }
        plugin = self.Plugin(tmp_path, record, **settings).answers(token=sandbox.admin_token)
        extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "edge"}}
        async with connect(plugin.user, {"extensions": [extension]}) as transport:
            await whoami(transport)

        *told, info = (tmp_path / "told").read_text().splitlines()
        assert told == ["a b", "north", str(tmp_path), ""]
        assert json.loads(info)["spec"] == {
            "interactive": False,
            "cluster": {
                "server": sandbox.server,
                "certificate-authority-data": b64(sandbox.ca_pem),
                "config": {"audience": "edge"},
            },
        }

    async def test_a_bare_name_is_found_in_path_or_else_the_hint_is_shown(
        self, connect, sandbox, tmp_path, monkeypatch
    ):
        plugin = self.Plugin(tmp_path, command="herd-login", installHint="Install it\nwith brew.")
        plugin.answers(token=sandbox.admin_token)
        monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.defpath}")
        async with connect(plugin.user) as transport:
            with pytest.raises(
                Unreachable, match=r"herd-login cannot be run: No such .*Install it with brew"
            ):
                await whoami(transport)
            (tmp_path / "bin/login").rename(tmp_path / "bin/herd-login")
            assert await whoami(transport) == "admin"

    @pytest.mark.parametrize(
        ("script", "cause"),
        [
            (
                'echo "log in again: $KEY hunter2hunter2hunter2" >&2; exit 3',
                "status 3: log in again: *** ***",
            ),
            ("echo hunter2; exit", "did not print an ExecCredential"),
            ("""echo '{"apiVersion": "v0", "status": {"token": "hunter2"}}'; exit""", "apiVersion"),
            ("", "neither a token nor a certificate with its key"),
        ],
    )
    async def test_a_failure_is_explained_and_not_repeated_at_once(
        self, connect, tmp_path, monkeypatch, script, cause
    ):
        monkeypatch.setattr(credentials, "MIN_ISSUE_INTERVAL_SECONDS", 3600)
        plugin = self.Plugin(tmp_path, script, env=[{"name": "KEY", "value": "hunter2!"}])
        async with connect(plugin.answers(clientKeyData="hunter2").user) as transport:
            for _ in range(2):
                with pytest.raises(Unreachable) as caught:
                    await whoami(transport)
                assert cause in str(caught.value) and "hunter2" not in str(caught.value)
        assert plugin.runs == 1

    async def test_an_agent_that_it_leaves_behind_is_not_waited_for(self, connect, sandbox, tmp_path):
        agent = "(for _ in $(seq 200); do [ -e go ] && break; sleep 0.1; done) > /dev/null &"
        async with connect(self.Plugin(tmp_path, agent).answers(token=sandbox.admin_token).user) as transport:
            assert await whoami(transport) == "admin"
        write(tmp_path / "go", "")

    async def test_a_slow_run_outlives_the_request_that_began_it(self, connect, sandbox, tmp_path):
        plugin = self.Plugin(tmp_path, "until [ -e go ]; do sleep 0.02; done").answers(
            token=sandbox.admin_token
        )
        async with connect(plugin.user) as transport:
            with pytest.raises(Unreachable, match=r"no answer from the credential plug-in .* within 0.3 s"):
                await whoami(transport, timeout=0.3)
            write(tmp_path / "go", "")
            assert await whoami(transport) == "admin"
        assert plugin.runs == 1

    @pytest.mark.parametrize("ended_by", ["its own limit", "closing"])
    async def test_a_hanging_run_is_stopped_with_its_children(self, connect, tmp_path, monkeypatch, ended_by):
        os.mkfifo(tmp_path / "held")
        plugin = self.Plugin(tmp_path, "(echo up; exec sleep 60) > held & wait")
        monkeypatch.setattr(credentials, "ISSUE_TIMEOUT_SECONDS", 60 if ended_by == "closing" else 0.5)
        with os.fdopen(os.open(tmp_path / "held", os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as held:
            with pytest.raises(Unreachable, match="no answer" if ended_by == "closing" else "stopped after"):
                async with connect(plugin.user) as transport:
                    await whoami(transport, timeout=0.5 if ended_by == "closing" else 10)
            assert held.read(3) == b"up\n"
            eventually(lambda: held.read(1) == b"", "the plug-in's child to let go of the pipe", timeout=5)


class TestOidc:
    @pytest.fixture
    async def provider(self, account):
        """Takes one refresh token. Its ID token is a ServiceAccount's, so that the API server accepts it."""
        authority = Authority()

        async def handle(request):
            if request.method == "GET":
                return web.json_response({"token_endpoint": f"{url}/token"})
            form, login = dict(await request.post()), request.headers["Authorization"]
            if (
                form != {"grant_type": "refresh_token", "refresh_token": "first"}
                or b64("kubectl:") not in login
            ):
                return web.Response(status=400)
            return web.json_response({"id_token": account[1], "refresh_token": "second"})

        async with https_server(handle, authority) as url:
            yield {
                "idp-issuer-url": url,
                "idp-certificate-authority-data": b64(authority.pem),
                "client-id": "kubectl",
                "id-token": f"e30.{b64(json.dumps({'exp': 1}))}.x",
                "refresh-token": "first",
            }

    async def test_an_expired_token_is_renewed_and_saved_for_kubectl(
        self, connect, provider, account, tmp_path
    ):
        async with connect({"auth-provider": {"name": "oidc", "config": provider}}) as transport:
            (tmp_path / "config").chmod(0o600)
            assert await whoami(transport) == account[0]
        saved = yaml.safe_load((tmp_path / "config").read_text())["users"][0]["user"]["auth-provider"]
        assert saved["config"] == provider | {"id-token": account[1], "refresh-token": "second"}
        assert (tmp_path / "config").stat().st_mode & 0o777 == 0o600

    async def test_a_new_login_is_picked_up(self, connect, kubeconfig, provider, account):
        spent = provider | {"refresh-token": "spent"}
        async with connect({"auth-provider": {"name": "oidc", "config": spent}}) as transport:
            with pytest.raises(Unreachable, match="log in again"):
                await whoami(transport)
            kubeconfig({"auth-provider": {"name": "oidc", "config": provider}})
            assert await whoami(transport) == account[0]

    async def test_the_providers_certificate_is_checked(self, connect, provider):
        del provider["idp-certificate-authority-data"]
        async with connect({"auth-provider": {"name": "oidc", "config": provider}}) as transport:
            with pytest.raises(Unreachable, match="CertificateError"):
                await whoami(transport)
