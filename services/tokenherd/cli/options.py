"""The options that several commands share, and how they become settings.

The services' settings for how much the streams keep, and in how many copies.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Annotated, TypeVar

import typer

from tokenherd.model.errors import TokenherdError
from tokenherd.model.refs import LOCAL, is_dns_label
from tokenherd.model.settings import Settings
from tokenherd.model.text.times import parse_duration, parse_size, parse_span

T = TypeVar("T", int, float)

Age = Annotated[
    str | None,
    typer.Option(
        "--audit-retention",
        envvar="TOKENHERD_AUDIT_RETENTION",
        metavar="DURATION",
        help="How long audit events are kept; 0 is for ever. Default: as the stream has it, at first 400d.",
    ),
]
Size = Annotated[
    str | None,
    typer.Option(
        "--audit-max-size",
        envvar="TOKENHERD_AUDIT_MAX_SIZE",
        metavar="SIZE",
        help="Past this, the oldest audit events go; 0 is no limit. Default: likewise, at first 1Gi.",
    ),
]
EventLimit = Annotated[
    int,
    typer.Option(
        "--namespace-event-limit",
        envvar="TOKENHERD_NAMESPACE_EVENT_LIMIT",
        min=0,
        max=10**9,
        metavar="COUNT",
        help="Audit events a day from one namespace's edits, rotations and repairs; 0 is no limit.",
    ),
]
Replicas = Annotated[
    int | None,
    typer.Option(
        "--stream-replicas",
        envvar="TOKENHERD_STREAM_REPLICAS",
        min=1,
        max=5,
        metavar="COUNT",
        help="How many NATS servers hold each stream. Default: as the streams have it, at first 1.",
    ),
]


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
        help="The home cluster. Default: in-cluster, then ~/.kube/config.",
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
Listen = Annotated[
    str | None,
    typer.Option(
        "--listen",
        envvar="TOKENHERD_LISTEN",
        metavar="HOST:PORT",
        help="Serve /healthz, /readyz and /metrics. Default: no port is opened.",
    ),
]
LogLevel = Annotated[
    str,
    typer.Option(
        "--log-level", envvar="TOKENHERD_LOG_LEVEL", metavar="LEVEL", help="debug, info, warning or error."
    ),
]
NoGuard = Annotated[
    bool,
    typer.Option(
        "--no-guard",
        envvar="TOKENHERD_NO_GUARD",
        help="Accept new and changed specs without the guard. Their authors can then get any token or role.",
    ),
]
Claim = Annotated[
    str,
    typer.Option(
        "--claim",
        envvar="TOKENHERD_CLAIM",
        metavar="DURATION",
        help="How long until the work of a silent worker is taken over. The same for all reconcilers.",
    ),
]
Resync = Annotated[
    str,
    typer.Option(
        "--resync",
        envvar="TOKENHERD_RESYNC",
        metavar="DURATION",
        help="How often the watcher checks that no change was missed.",
    ),
]
RestoreGrace = Annotated[
    str,
    typer.Option(
        "--restore-grace",
        envvar="TOKENHERD_RESTORE_GRACE",
        metavar="DURATION",
        help="How long restored objects wait for their owner to be restored too.",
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


def installation(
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


def listen_address(text: str | None) -> tuple[str, int] | None:
    if not text:
        return None
    host, colon, port = text.rpartition(":")
    if not (colon and port.isdecimal() and 0 < int(port) < 65536):
        raise TokenherdError(f"--listen must be HOST:PORT, such as 127.0.0.1:8080, not {text!r}")
    return host.strip("[]"), int(port)


def log_level(text: str) -> str:
    if text.lower() not in ("debug", "info", "warning", "error"):
        raise TokenherdError(f"--log-level must be debug, info, warning or error, not {text!r}")
    return text.lower()


@contextmanager
def parsing(flag: str) -> Iterator[None]:
    """Name the flag in a parser's complaint about its value."""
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


def age(text: str | None) -> float | None:
    return _limit("--audit-retention", text, parse_span, "1s", "36500d")


def size(text: str | None) -> int | None:
    return _limit("--audit-max-size", text, parse_size, "1Mi", "1000Ti")


def _limit(flag: str, text: str | None, parse: Callable[[str], T], least: str, most: str) -> T | None:
    if not text:
        return None
    with parsing(flag):
        limit = parse(text)
    if limit and not parse(least) <= limit <= parse(most):
        raise TokenherdError(f"{flag} must be from {least} to {most}, or 0 for no limit")
    return limit
