"""Finds the API server and the credentials for it, as kubectl does.

kubernetes_asyncio's loader does not: its last current-context wins, it reads files once, it has no
impersonation, and it leaves private keys in temporary files.
"""

import base64
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from msgspec.structs import replace
from yarl import URL

from tokenherd.kube.auth.credentials import ConnectionConfig, CredentialProvider, parse_bearer
from tokenherd.kube.auth.exec_plugin import ExecPlugin
from tokenherd.kube.auth.proxy import parse_proxy, parse_url
from tokenherd.kube.auth.reloading_file import ReloadingFile
from tokenherd.kube.auth.schema import Cluster, Data, Kubeconfig, User, parse_kubeconfig, shown
from tokenherd.kube.auth.tls import parse_ca, parse_key_pair
from tokenherd.model.errors import TokenherdError

T = TypeVar("T")

_POD_FOLDER = "/var/run/secrets/kubernetes.io/serviceaccount"
# PEM, JSON and a kubeconfig, then the same three in base64. The fifth is also how a JWT starts.
_CONTENT_STARTS = ("-----BEGIN", "{", "apiVersion:", "LS0tLS1", "eyJ", "YXBpVmVyc2lvbj")


def load_config(kubeconfig: str | None, context: str | None = None) -> ConnectionConfig:
    """`kubeconfig` is one path or several, as in KUBECONFIG. None: in-cluster, then ~/.kube/config."""
    if kubeconfig:
        if _is_content(kubeconfig):
            raise TokenherdError("KUBECONFIG and --kubeconfig take a path, not the content of the file")
        names = [name for name in kubeconfig.split(os.pathsep) if name]
        if files := _read(names):
            return _from_files(files, context)
        raise TokenherdError(f"there is no kubeconfig at {' or '.join(names)}")
    folder = Path(os.environ.get("TOKENHERD_SERVICEACCOUNT_DIR") or _POD_FOLDER)
    in_pod = bool(os.environ.get("KUBERNETES_SERVICE_HOST")) and not context
    if in_pod and os.path.exists(folder / "token"):  # noqa: PTH110 - Path.exists can raise.
        return _from_pod(folder.absolute())
    if files := _read(["~/.kube/config"]):
        return _from_files(files, context)
    if in_pod:
        raise TokenherdError(f"this pod has no token in {folder}: set automountServiceAccountToken to true")
    raise TokenherdError("there is no kubeconfig at ~/.kube/config: set KUBECONFIG or pass --kubeconfig")


def context_names(kubeconfig: str | None) -> list[str]:
    files = _read([name for name in (kubeconfig or "~/.kube/config").split(os.pathsep) if name])
    return sorted({each.name for file in files.values() for each in file.contexts})


def inline_config(config: Kubeconfig, origin: str) -> ConnectionConfig:
    """For a kubeconfig that others can write. It may neither run a program nor name one of our files."""
    outside = {"certificate-authority" for each in config.clusters if each.cluster.certificate_authority}
    for user in (each.user for each in config.users):
        fields = {
            "exec": user.exec,
            "auth-provider": user.auth_provider,
            "tokenFile": user.token_file,
            "client-certificate": user.client_certificate,
            "client-key": user.client_key,
        }
        outside.update(name for name, value in fields.items() if value)
    if outside:
        raise TokenherdError(
            f"{origin} uses {', '.join(sorted(outside))}, and only inline credentials are allowed"
        )
    return _from_files({Path(origin): config}, None)


def config_in(config: Kubeconfig, path: Path, context: str | None = None) -> ConnectionConfig:
    """For a kubeconfig that was read already. Its relative paths start beside `path`."""
    return _from_files({path: config}, context)


def impersonating(config: ConnectionConfig, user: User) -> ConnectionConfig:
    """As that user's `as` fields say, in place of any in the kubeconfig."""
    kept = tuple(header for header in config.headers if not header[0].startswith("Impersonate-"))
    return replace(config, headers=kept + _impersonation(user))


def _from_pod(folder: Path) -> ConnectionConfig:
    """Not by kubernetes_asyncio's loader, whose import brings 40 MB of generated models into each pod."""
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT")
    with _errors_prefixed("this pod's service account"):
        authorization = ReloadingFile("the token", parse_bearer, folder / "token")
        ca = ReloadingFile("the CA", parse_ca, folder / "ca.crt")
        if not port:
            raise TokenherdError("KUBERNETES_SERVICE_HOST is set, but not KUBERNETES_SERVICE_PORT")
        server = server_url(f"[{host}]:{port}" if ":" in host else f"{host}:{port}")
    try:
        namespace = (folder / "namespace").read_text().strip()
    except OSError:
        namespace = ""
    return ConnectionConfig(
        server, namespace or "default", in_cluster=True, ca=ca, authorization=authorization
    )


def _read(names: Sequence[str]) -> dict[Path, Kubeconfig]:
    files = {}
    for name in names:
        path = Path(os.path.expanduser(name)).absolute()  # noqa: PTH111 - Path.expanduser can raise.
        try:
            files[path] = parse_kubeconfig(path.read_bytes(), str(path))
        except FileNotFoundError:
            continue
        except OSError as error:
            raise TokenherdError(f"the kubeconfig {path} cannot be read: {error.strerror}") from None
    return files


def _from_files(files: Mapping[Path, Kubeconfig], context_name: str | None) -> ConnectionConfig:
    # Backwards, so that the first file to define a name wins.
    backwards = list(files.items())[::-1]
    contexts = {each.name: (each.context, path) for path, file in backwards for each in file.contexts}
    clusters = {each.name: (each.cluster, path) for path, file in backwards for each in file.clusters}
    users = {each.name: (each.user, path) for path, file in backwards for each in file.users}

    with _errors_prefixed(", ".join(map(str, files))):
        name = context_name or next(filter(None, (file.current_context for file in files.values())), None)
        if not contexts:
            raise TokenherdError("the kubeconfig is empty, or defines no context")
        if not name:
            raise TokenherdError(f"no current-context is set and none was asked for; {_choices(contexts)}")
        context, context_file = _named("context", name, contexts)
        cluster, cluster_file = _named("cluster", context.cluster, clusters)
        user, user_file = users.get(context.user, (User(), context_file))
        if "://" not in cluster.server and (cluster, user) == (Cluster(cluster.server), User()):
            cluster = Cluster(f"http://{cluster.server}")  # As for `kubectl proxy`.
        if context.user and not cluster.server.startswith("http://"):
            _named("user", context.user, users)
    with _errors_prefixed(f"{cluster_file}: cluster {shown(context.cluster)!r}"):
        connection = _connection_to(cluster, cluster_file.parent, context.namespace or "default")
    with _errors_prefixed(f"{user_file}: user {shown(context.user)!r}"):
        connection = replace(connection, headers=connection.headers + _impersonation(user), context=name)
        if connection.server.scheme == "http":
            return connection  # As in kubectl, credentials never travel in the clear.
        connection = _with_stored_credentials(connection, user, user_file.parent)
        if connection.authorization:
            return connection
        return replace(connection, provider=_provider(connection, cluster, user, user_file, context.user))


def _named(kind: str, name: str, entries: Mapping[str, T]) -> T:
    if name not in entries:
        raise TokenherdError(f"there is no {kind} named {shown(name)!r}; {_choices(entries)}")
    return entries[name]


def _choices(entries: Mapping[str, object]) -> str:
    return f"the choices are {', '.join(map(shown, sorted(entries)))}" if entries else "none is defined"


@contextmanager
def _errors_prefixed(place: str) -> Iterator[None]:
    try:
        yield
    except TokenherdError as error:
        raise TokenherdError(f"{place}: {error}") from None


def _connection_to(cluster: Cluster, folder: Path, namespace: str) -> ConnectionConfig:
    ca = _input(
        "certificate-authority", cluster.certificate_authority_data, cluster.certificate_authority, folder
    )
    if ca and cluster.insecure_skip_tls_verify:
        raise TokenherdError("it has both a CA and insecure-skip-tls-verify; remove one")
    try:
        cluster.tls_server_name.encode("idna")
    except UnicodeError:
        raise TokenherdError("tls-server-name is not a host name") from None
    return ConnectionConfig(
        server_url(cluster.server),
        namespace,
        ca=ReloadingFile("the CA", parse_ca, ca) if ca else None,
        tls_server_name=cluster.tls_server_name,
        insecure=cluster.insecure_skip_tls_verify,
        proxy=parse_proxy(cluster.proxy_url, "proxy-url") if cluster.proxy_url else None,
        headers=(("Accept-Encoding", "identity"),) if cluster.disable_compression else (),
    )


def server_url(text: str) -> URL:
    url = parse_url(text.strip(), "https")
    if not url or url.scheme not in ("http", "https"):
        raise TokenherdError("server must be a URL such as https://k8s.example.com:6443")
    if url.user or url.password:
        raise TokenherdError("server must not hold a user name or password")
    return url.with_query(None).with_fragment(None)


def _input(field: str, data: Data, file: str, folder: Path) -> Path | bytes | None:
    """The value of `<field>-data`, or else the file that `<field>` names."""
    if data:
        try:
            return (
                base64.b64decode("".join(data.split()), validate=True)
                if isinstance(data, str)
                else bytes(data)
            )
        except ValueError:
            raise TokenherdError(f"{field}-data is not base64") from None
    if _is_content(file):
        raise TokenherdError(f"{field} must name a file; put the content, as base64, in {field}-data")
    return folder / file if file else None


def _is_content(path: str) -> bool:
    """A credential pasted where its path belongs must not be quoted as the name of a missing file."""
    return path.startswith(_CONTENT_STARTS) or "\n" in path.strip()


def _with_stored_credentials(connection: ConnectionConfig, user: User, folder: Path) -> ConnectionConfig:
    certificate = _input("client-certificate", user.client_certificate_data, user.client_certificate, folder)
    key = _input("client-key", user.client_key_data, user.client_key, folder)
    if certificate and not key:
        raise TokenherdError("it has a client certificate but no client-key or client-key-data")
    if certificate and key:
        connection = replace(
            connection, key_pair=ReloadingFile("the client certificate", parse_key_pair, certificate, key)
        )
    if _is_content(user.token_file):
        raise TokenherdError("tokenFile must name a file; put the token itself in token")
    if user.token_file or user.token:
        file = folder / user.token_file
        token = file if not user.token or os.path.isfile(file) else user.token.encode()  # noqa: PTH113
        return replace(connection, authorization=ReloadingFile("the token", parse_bearer, token))
    if user.username or user.password:
        login = f"{user.username}:{user.password}".encode()
        return replace(connection, authorization=ReloadingFile("the password", _basic, login))
    return connection


def _basic(login: bytes) -> str:
    return f"Basic {base64.b64encode(login).decode()}"


def _provider(
    connection: ConnectionConfig, cluster: Cluster, user: User, file: Path, user_name: str
) -> CredentialProvider | None:
    if user.exec and not connection.key_pair:
        # A bare name is looked up in PATH.
        command = user.exec.command
        plugin = replace(user.exec, command=str(file.parent / command)) if os.sep in command else user.exec
        return ExecPlugin(plugin, _cluster_info(connection, cluster))
    if provider := user.auth_provider:
        if provider.name != "oidc":
            raise TokenherdError(
                f"the auth-provider {shown(provider.name)!r} is not supported; use its exec plug-in"
            )
        from tokenherd.kube.auth.oidc import OidcProvider

        field = "idp-certificate-authority"
        data, name = (str(provider.config.get(key, "")) for key in (f"{field}-data", field))
        ca = _input(field, data, name, file.parent)
        return OidcProvider(
            provider.config, ReloadingFile(field, parse_ca, ca) if ca else None, file, user_name
        )
    return None


def _cluster_info(connection: ConnectionConfig, cluster: Cluster) -> dict[str, Any]:
    extensions = {each.name: each.extension for each in cluster.extensions}
    info = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": connection.ca and connection.ca.current().encode(),
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
        "config": extensions.get("client.authentication.k8s.io/exec"),
    }
    return {key: value for key, value in info.items() if value}


def _impersonation(user: User) -> tuple[tuple[str, str], ...]:
    headers = [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    if user.as_uid:
        headers.append(("Impersonate-Uid", user.as_uid))
    if user.as_user:
        headers.append(("Impersonate-User", user.as_user))
    elif headers:
        raise TokenherdError("as-uid, as-groups and as-user-extra need `as`, the user to impersonate")
    if not all(value.isprintable() for _, value in headers):
        raise TokenherdError("a name to impersonate holds a line break or another control character")
    return tuple(headers)
