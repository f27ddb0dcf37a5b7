"""Finding the token in what someone hands over: the token itself, a kubeconfig or a Secret."""

from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tokenherd.kube.access import Access, parse_bearer
from tokenherd.kube.kubeconfig import access_in
from tokenherd.kube.kubeconfig_format import (
    Cluster,
    Context,
    Kubeconfig,
    NamedCluster,
    NamedContext,
    Opaque,
    User,
    parse_kubeconfig,
    parse_yaml,
)
from tokenherd.kube.objects import Secret
from tokenherd.model.errors import TokenherdError

_KUBECONFIG_KEYS = ("kubeconfig", "value", "value.yaml")  # tokenherd's, then Flux's and Cluster API's.
_ENCODED_JWT = "ZXlK"


class Suspect(Opaque, frozen=True):
    token: str
    server: Access | None = None  # Where it is meant to be used, if it came with that.


class _ArgoTls(Struct, frozen=True, rename="camel"):
    insecure: bool = False
    server_name: str = ""
    ca_data: str = ""


class _ArgoConfig(Opaque, frozen=True, rename="camel"):
    bearer_token: str
    tls_client_config: _ArgoTls = _ArgoTls()


def suspect_in_file(content: bytes, origin: str, context: str | None) -> Suspect:
    """A bare token is YAML too. `origin` is the file's path, from which a kubeconfig's own paths start."""
    document = parse_yaml(content, origin)
    if document is None:
        raise TokenherdError(f"{origin} is empty: pipe a token in, or name a kubeconfig or a Secret")
    if isinstance(document, str):
        return Suspect(_token(document, origin))
    if isinstance(document, dict) and document.get("kind") == "Secret":
        try:
            secret = msgspec.convert(document, Secret)
        except msgspec.ValidationError as error:
            raise TokenherdError(f"{origin} is not a valid Secret: {error}") from None
        return suspect_in_secret(secret, origin, context)
    if not (isinstance(document, dict) and "contexts" in document):
        raise TokenherdError(f"{origin} holds neither a token, a kubeconfig nor a Secret")
    access = access_in(parse_kubeconfig(content, origin), Path(origin), context)
    return Suspect(_token_of(access, origin), access)


def suspect_in_secret(secret: Secret, origin: str, context: str | None) -> Suspect:
    data = secret.data
    token = data.get("token")
    if key := next((key for key in _KUBECONFIG_KEYS if key in data), None):
        config = parse_kubeconfig(data[key], f"the key {key} of {origin}")
    elif "server" in data and "config" in data:
        config, token = _from_argo(data, origin)
    elif token is None:
        raise TokenherdError(
            f"{origin} has no key token or kubeconfig; its keys: {', '.join(data) or 'none'}"
        )
    else:
        return Suspect(_stored_token(token, origin))
    access = access_in(_without_files(config), Path(origin), context)
    return Suspect(_stored_token(token, origin) if token else _token_of(access, origin), access)


def _from_argo(data: dict[str, bytes], origin: str) -> tuple[Kubeconfig, bytes]:
    try:
        argo = msgspec.json.decode(data["config"], type=_ArgoConfig)
    except ValueError:
        raise TokenherdError(f"the key config of {origin} is not Argo CD's JSON with a bearerToken") from None
    tls = argo.tls_client_config
    cluster = Cluster(
        server=data["server"].decode(errors="replace"),
        certificate_authority_data=tls.ca_data,
        tls_server_name=tls.server_name,
        insecure_skip_tls_verify=tls.insecure,
    )
    config = Kubeconfig(
        current_context="argocd",
        clusters=(NamedCluster("argocd", cluster),),
        contexts=(NamedContext("argocd", Context("argocd")),),
    )
    return config, argo.bearer_token.encode()


def _without_files(config: Kubeconfig) -> Kubeconfig:
    """A Secret's paths are some pod's. Its author must not have this machine's files sent anywhere."""
    users = (replace(each, user=User(token=each.user.token)) for each in config.users)
    clusters = (
        replace(each, cluster=replace(each.cluster, certificate_authority="")) for each in config.clusters
    )
    return replace(config, users=tuple(users), clusters=tuple(clusters))


def _token_of(access: Access, origin: str) -> str:
    if access.server.scheme == "http":
        raise TokenherdError(f"{origin} names a server without TLS, to which kubectl sends no token")
    header = access.authorization.current() if access.authorization else ""
    if not header.startswith("Bearer "):
        raise TokenherdError(f"the user in {origin} has no token; certificates and plug-ins are not checked")
    return _token(header, origin)


def _stored_token(content: bytes, origin: str) -> str:
    try:
        return _token(parse_bearer(content), origin)
    except ValueError as error:
        raise TokenherdError(f"the token in {origin} {error}") from None


def _token(text: str, origin: str) -> str:
    token = text.strip().removeprefix("Bearer ").strip()
    if len(token.split()) != 1 or not (token.isascii() and token.isprintable()):
        raise TokenherdError(f"{origin} holds no token: one is a single word of ASCII, on one line")
    if token.startswith(_ENCODED_JWT):
        raise TokenherdError(f"the token in {origin} is still in base64: pass it through base64 -d")
    return token
