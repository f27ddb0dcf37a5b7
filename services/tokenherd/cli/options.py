"""The options that several commands share, and how they become settings."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Annotated

import typer

from tokenherd.model.errors import TokenherdError
from tokenherd.model.refs import LOCAL, is_dns_label
from tokenherd.model.settings import Settings
from tokenherd.model.text.times import parse_duration


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"


MANAGED_TOKEN = "The ManagedToken: NAME, NAMESPACE/NAME or mtok/NAME."

Output = Annotated[Format, typer.Option("--output", "-o", help="How to print the answer.")]
Namespace = Annotated[
    str | None,
    typer.Option("--namespace", "-n", metavar="NAME", help="Default: that of the kubeconfig's context."),
]
AllNamespaces = Annotated[bool, typer.Option("--all-namespaces", "-A", help="Look in every namespace.")]
Kubeconfig = Annotated[
    str | None,
    typer.Option(
        "--kubeconfig",
        envvar="KUBECONFIG",
        metavar="PATH",
        help="The local cluster. Default: in-cluster, then ~/.kube/config.",
    ),
]
Context = Annotated[
    str | None,
    typer.Option("--context", metavar="NAME", help="The kubeconfig's context. Default: its current one."),
]
Nats = Annotated[
    str | None,
    typer.Option(
        "--nats",
        envvar="NATS_URL",
        metavar="URL",
        help="NATS, with JetStream. Default: that of a running `tokenherd run`, else nats://127.0.0.1:4222.",
    ),
]
Sources = Annotated[
    list[str] | None,
    typer.Option(
        "--source",
        envvar="TOKENHERD_SOURCES",
        metavar="NAME",
        help="The APIs to serve: repeat it, or use commas. Default: managedtoken.",
    ),
]
Name = Annotated[
    str | None,
    typer.Option(
        "--name",
        envvar="TOKENHERD_NAME",
        metavar="NAME",
        help="This installation, in its marks, streams and events. Default: default.",
    ),
]
Clusters = Annotated[
    list[str] | None,
    typer.Option(
        "--cluster",
        envvar="TOKENHERD_CLUSTERS",
        metavar="NAME=KUBECONFIG",
        help="Another cluster to manage: repeat it, or use commas.",
    ),
]
OwnNamespace = Annotated[
    str | None,
    typer.Option(
        "--own-namespace",
        envvar="TOKENHERD_NAMESPACE",
        metavar="NAME",
        help="Where Secrets labelled tokenherd.io/cluster add clusters. Default: the pod's own.",
    ),
]


def comma_list(values: list[str] | None) -> tuple[str, ...]:
    parts = (part.strip() for value in values or () for part in value.split(","))
    return tuple(dict.fromkeys(filter(None, parts)))


def source_names(values: list[str] | None) -> tuple[str, ...]:
    from tokenherd.sources import enabled

    names = comma_list(values) or ("managedtoken",)
    enabled(names)
    return names


def installation_settings(
    kubeconfig: str | None,
    context: str | None,
    name: str | None,
    sources: list[str] | None,
    clusters: list[str] | None,
    own_namespace: str | None,
) -> Settings:
    if own_namespace and not is_dns_label(own_namespace):
        raise TokenherdError(f"TOKENHERD_NAMESPACE must be a namespace's name, not {own_namespace!r}")
    paths = _cluster_paths(clusters)
    if paths and not name:
        raise TokenherdError(
            "other clusters need --name or TOKENHERD_NAME, to tell this installation from others"
        )
    return Settings(
        name=installation_name(name),
        named=bool(name),
        sources=source_names(sources),
        clusters=paths,
        namespace=own_namespace,
        kubeconfig=kubeconfig,
        context=context,
    )


def _cluster_paths(values: list[str] | None) -> dict[str, str]:
    paths: dict[str, str] = {}
    # The environment's value arrives split at spaces, which a path may hold.
    for entry in comma_list([re.sub(r" (?=[^\s/=]+=)", ",", " ".join(values or ()))]):
        name, _, path = entry.partition("=")
        if not (path and is_dns_label(name)):
            raise TokenherdError(
                f"--cluster must be NAME=KUBECONFIG_PATH with a lower-case name, not {entry!r}"
            )
        if name == LOCAL or name in paths:
            raise TokenherdError(f"--cluster: the name {name} is taken")
        paths[name] = path
    return paths


def installation_name(name: str | None) -> str:
    name = name or "default"
    if not is_dns_label(name):
        raise TokenherdError(f"--name must be up to 63 lower-case letters, digits and '-', not {name!r}")
    return name


@contextmanager
def parsing(flag: str) -> Iterator[None]:
    """Name the flag in the error that a parser raises for its value."""
    try:
        yield
    except ValueError as error:
        raise TokenherdError(f"{flag}: {error}") from None


def seconds(flag: str, text: str, at_least: float = 0) -> float:
    with parsing(flag):
        duration = parse_duration(text)
    if duration < at_least:
        raise TokenherdError(f"{flag} must be at least {at_least:g}s")
    return duration
