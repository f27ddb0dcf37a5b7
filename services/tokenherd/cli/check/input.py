"""Finds the token in the input: the token itself, a kubeconfig or a Secret."""

import base64
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tokenherd.diagnose.jwt import read_claims
from tokenherd.kube.auth.credentials import ConnectionConfig, parse_bearer
from tokenherd.kube.auth.kubeconfig import config_in
from tokenherd.kube.auth.schema import (
    Cluster,
    Context,
    Kubeconfig,
    NamedCluster,
    NamedContext,
    NamedUser,
    Opaque,
    User,
    parse_kubeconfig,
    shown,
    without_nulls,
)
from tokenherd.model.errors import TokenherdError
from tokenherd.model.secret_keys import token_at
from tokenherd.model.text.phrases import some_of
from tokenherd.model.text.yaml import Reader

MAX_INPUT = 16 * 2**20

_KUBECONFIG_KEYS = ("kubeconfig", "value", "value.yaml")  # tokenherd's, then Flux's and Cluster API's.
_ENCODED_JWT = "ZXlK"


class FoundToken(Opaque, frozen=True):
    token: str
    server: ConnectionConfig | None = None  # Where it is meant to be used, if it came with that.
    has_own_trust: bool = True  # False: its consumer trusts CAs that only its own pod has.


class _Manifest(Opaque, frozen=True, rename="camel"):
    data: dict[str, str | None] | None = None
    string_data: dict[str, str | None] | None = None


# Argo CD reads its JSON with Go's decoder, which ignores the case of keys.
class _ArgoTls(Struct, frozen=True):
    insecure: bool = False
    servername: str = ""
    cadata: str = ""


class _ArgoConfig(Opaque, frozen=True):
    bearertoken: str = ""
    tlsclientconfig: _ArgoTls = _ArgoTls()
    proxyurl: str = ""


def token_in_file(content: bytes, origin: str, context: str | None) -> FoundToken:
    """A bare token is YAML too. `origin` is the file's path, from which a kubeconfig's own paths start."""
    documents = (
        each.content for each in Reader(MAX_INPUT).documents(content, origin) if each.content is not None
    )
    first = next(documents, None)
    if first is None:
        raise TokenherdError(f"{origin} is empty: pipe a token in, or name a kubeconfig or a Secret")
    if isinstance(first, str):
        return FoundToken(_token(first, origin))
    if isinstance(first, dict) and "contexts" in first:
        connection = config_in(parse_kubeconfig(content, origin), Path(origin), context)
        return FoundToken(_token_of(connection, origin), connection)
    secrets = [secret for document in (first, *documents) for secret in _secrets_in(document)]
    if not secrets:
        raise TokenherdError(f"{origin} holds neither a token, a kubeconfig nor a Secret")
    if len(secrets) > 1:
        raise TokenherdError(f"{origin} holds {len(secrets)} Secrets; check one at a time")
    return token_in_secret(_data_of(secrets[0], origin), origin, context)


def _secrets_in(document: Any) -> list[dict[str, Any]]:
    if not isinstance(document, dict):
        return []
    kind, items = document.get("kind"), document.get("items")
    if not isinstance(items, list):
        return [document] if kind == "Secret" else []
    implied = "Secret" if kind == "SecretList" else None
    return [item for item in items if isinstance(item, dict) and item.get("kind", implied) == "Secret"]


def _data_of(secret: dict[str, Any], origin: str) -> dict[str, bytes]:
    """What the API server would store."""
    try:
        manifest, data = msgspec.convert(secret, _Manifest), {}
    except msgspec.ValidationError as error:
        raise TokenherdError(f"{origin} is not a valid Secret: {error}") from None
    for key, encoded in (manifest.data or {}).items():
        try:
            data[key] = base64.b64decode((encoded or "").replace("\r", "").replace("\n", ""), validate=True)
        except ValueError:
            raise TokenherdError(
                f"data.{shown(key)} in {origin} is not base64; text goes in stringData"
            ) from None
    return data | {key: (text or "").encode() for key, text in (manifest.string_data or {}).items()}


def token_in_secret(data: dict[str, bytes], origin: str, context: str | None) -> FoundToken:
    """The token in a kubeconfig, or in Argo CD's config, comes first: it is the one that a client sends."""
    config = _kubeconfig_in(data, origin)
    connection = config_in(_without_files(config, data), Path(origin), context) if config else None
    if data.get("token") and not (connection and connection.authorization):
        try:
            token = _token(parse_bearer(data["token"]), origin)
        except ValueError as error:
            raise TokenherdError(f"the token in {origin} {error}") from None
    elif connection:
        token = _token_of(connection, origin)
    elif len(elsewhere := _tokens_in_any_key(data)) == 1:
        (token,) = elsewhere
    else:
        keys = some_of(list(map(shown, data)), 20) or "none"
        raise TokenherdError(f"{origin} has no token or kubeconfig in it; its keys: {keys}")
    return FoundToken(token, connection, has_own_trust=bool(connection and connection.ca))


def _tokens_in_any_key(data: dict[str, bytes]) -> set[str]:
    """`secret.keys` can give a bare token, or Argo CD's config, any name."""
    found = (
        token for value in data.values() for token in (token_at(value, "token"), token_at(value, "argocd"))
    )
    return {token for token in found if read_claims(token)}


def _kubeconfig_in(data: dict[str, bytes], origin: str) -> Kubeconfig | None:
    if data.get("server") and data.get("config", b"").lstrip().startswith(b"{"):
        return _from_argo(data, origin)
    if key := next((key for key in _KUBECONFIG_KEYS if data.get(key)), None):
        return parse_kubeconfig(data[key], f"the key {key} of {origin}")
    # Flux takes any key that it is told, and Istio the cluster's name.
    found = {}
    for key in (key for key, value in data.items() if b"contexts" in value):
        with suppress(TokenherdError):
            found[key] = parse_kubeconfig(data[key], origin)
    if len(found) > 1:
        raise TokenherdError(
            f"{origin} has several kubeconfigs ({some_of(list(map(shown, found)), 5)}); pipe one in"
        )
    return next(iter(found.values()), None)


def _from_argo(data: dict[str, bytes], origin: str) -> Kubeconfig:
    try:
        argo = msgspec.convert(_lower_keys(without_nulls(msgspec.json.decode(data["config"]))), _ArgoConfig)
    except (ValueError, RecursionError):
        raise TokenherdError(f"the key config of {origin} is not Argo CD's JSON") from None
    tls = argo.tlsclientconfig
    cluster = Cluster(
        server=data["server"].decode(errors="replace"),
        certificate_authority_data=tls.cadata,
        tls_server_name=tls.servername,
        insecure_skip_tls_verify=tls.insecure,
        proxy_url=argo.proxyurl,
    )
    return Kubeconfig(
        current_context="argocd",
        clusters=(NamedCluster("argocd", cluster),),
        users=(NamedUser("argocd", User(token=argo.bearertoken)),),
        contexts=(NamedContext("argocd", Context("argocd", "argocd")),),
    )


def _lower_keys(value: Any) -> Any:
    return (
        {key.lower(): _lower_keys(item) for key, item in value.items()} if isinstance(value, dict) else value
    )


def _without_files(config: Kubeconfig, data: dict[str, bytes]) -> Kubeconfig:
    """A Secret's paths are some pod's. Its author must not have this machine's files sent anywhere."""

    def inline(cluster: Cluster) -> Cluster:
        mounted = base64.b64encode(data.get(PurePosixPath(cluster.certificate_authority).name, b""))
        ca = cluster.certificate_authority_data or mounted.decode()
        return replace(cluster, certificate_authority="", certificate_authority_data=ca)

    users = (replace(each, user=User(token=each.user.token)) for each in config.users)
    clusters = (replace(each, cluster=inline(each.cluster)) for each in config.clusters)
    return replace(config, users=tuple(users), clusters=tuple(clusters))


def _token_of(connection: ConnectionConfig, origin: str) -> str:
    if connection.server.scheme == "http":
        raise TokenherdError(f"{origin} names a server without TLS, to which kubectl sends no token")
    header = connection.authorization.current() if connection.authorization else ""
    if not header.startswith("Bearer "):
        raise TokenherdError(f"the user in {origin} has no token; certificates and plug-ins are not checked")
    return _token(header, origin)


def _token(text: str, origin: str) -> str:
    token = text.strip().removeprefix("Bearer ").strip()
    if len(token.split()) != 1 or not (token.isascii() and token.isprintable()):
        raise TokenherdError(f"{origin} holds no YAML object, and no token (one ASCII word, on one line)")
    if token.startswith(_ENCODED_JWT):
        raise TokenherdError(f"the token in {origin} is still in base64: pass it through base64 -d")
    return token
