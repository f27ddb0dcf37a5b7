"""The kubeconfig file format. Nothing here touches the disk."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field

from tokenherd.kube.errors import redact
from tokenherd.model.errors import TokenherdError
from tokenherd.model.text.names import MAX_NAME
from tokenherd.model.text.phrases import shortened
from tokenherd.model.text.yaml import from_yaml

Data = str | tuple[Annotated[int, Meta(ge=0, le=255)], ...]  # Go reads bytes from base64, or from a list.


class Opaque(Struct, frozen=True):
    """A struct that may hold a credential, so its repr shows no field."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"

    def __rich_repr__(self) -> list[tuple[str, Any]]:
        return []


class Extension(Opaque, frozen=True):
    name: str = ""
    extension: Any = None


class Cluster(Opaque, frozen=True, rename="kebab"):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: Data = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: tuple[Extension, ...] = ()


class Variable(Opaque, frozen=True):
    name: str = ""
    value: str = ""


class Exec(Opaque, frozen=True, rename="camel"):
    command: str = ""
    api_version: str = ""
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = ""


class AuthProvider(Opaque, frozen=True):
    name: str = ""
    config: dict[str, Any] = {}


class User(Opaque, frozen=True, rename="kebab"):
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: Data = ""
    client_key: str = ""
    client_key_data: Data = ""
    username: str = ""
    password: str = ""
    exec: Exec | None = None
    auth_provider: AuthProvider | None = None
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = {}


class Context(Struct, frozen=True):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class NamedCluster(Struct, frozen=True):
    name: str = ""
    cluster: Cluster = Cluster()


class NamedUser(Struct, frozen=True):
    name: str = ""
    user: User = field(default_factory=User)


class NamedContext(Struct, frozen=True):
    name: str = ""
    context: Context = Context()


class Kubeconfig(Struct, frozen=True, rename="kebab"):
    kind: str = "Config"
    current_context: str = ""
    clusters: tuple[NamedCluster, ...] = ()
    users: tuple[NamedUser, ...] = ()
    contexts: tuple[NamedContext, ...] = ()


def parse_kubeconfig(content: bytes, origin: str) -> Kubeconfig:
    """`origin` names the content in errors."""
    try:
        config = msgspec.convert(without_nulls(from_yaml(content, origin) or {}), Kubeconfig)
    except msgspec.ValidationError as error:
        raise TokenherdError(f"{origin} is not a valid kubeconfig: {error}") from None
    if config.kind not in ("Config", ""):
        raise TokenherdError(f"{origin} is not a kubeconfig: its kind is not Config")
    for plural in ("clusters", "users", "contexts"):
        seen: set[str] = set()
        for entry in getattr(config, plural):
            if entry.name in seen:
                raise TokenherdError(f"{origin} has two {plural} named {shown(entry.name)!r}")
            seen.add(entry.name)
    return config


def shown(name: str) -> str:
    """For an error. A lost line break or a wrong indent can make a credential part of the name above it."""
    return shortened(redact(name), MAX_NAME)


def without_nulls(value: Any) -> Any:
    """kubectl writes `null` for what is unset."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [without_nulls(item) for item in value if item is not None]
    return value
