"""The options that several commands share, and how they become settings."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated, Any

import typer

from tokenherd.cli import completion
from tokenherd.model.errors import TokenherdError
from tokenherd.model.objects import Endpoint
from tokenherd.model.refs import LOCAL, is_dns_label
from tokenherd.model.settings import Settings
from tokenherd.model.text.times import parse_duration, parse_instant, parse_span

SHORTEST_LIFETIME, LONGEST_LIFETIME = 600, 8760 * 3600  # Of a token, as the CRD has them.


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    YAML = "yaml"
    WIDE = "wide"
    NAME = "name"
    HTML = "html"

    @property
    def is_data(self) -> bool:
        """Whether it is for `output.print_data`."""
        return self in (Format.JSON, Format.YAML)


def output_option(*formats: Format, help: str = "How to print the answer.") -> Any:
    """`-o`, for a command that has these formats besides its default, `table`."""

    def check(chosen: Format) -> Format:
        if chosen not in (Format.TABLE, *formats):
            raise typer.BadParameter(f"this command has no {chosen} format, only {', '.join(formats)}.")
        return chosen

    return typer.Option(
        "--output",
        "-o",
        metavar="|".join(formats),
        callback=check,
        autocompletion=lambda: list(map(str, formats)),
        show_default=False,
        help=help,
    )


MANAGED_TOKEN = "The ManagedToken: NAME, NAMESPACE/NAME or mtok/NAME."
TIMES = "Such as 2027-01-02T15:04:05Z, or an age such as 10m or 7d."

Output = Annotated[Format, output_option(Format.JSON, Format.YAML)]
NameOutput = Annotated[Format, output_option(Format.JSON, Format.YAML, Format.NAME)]
ListOutput = Annotated[Format, output_option(Format.JSON, Format.YAML, Format.WIDE, Format.NAME)]
Selector = Annotated[
    str | None,
    typer.Option("--selector", "-l", metavar="LABELS", help="Those with these labels, as in team=payments."),
]
Watch = Annotated[bool, typer.Option("--watch", "-w", help="Keep running, and show changes.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before acting.")]
Timeout = Annotated[
    str, typer.Option("--timeout", metavar="DURATION", help="How long to wait for tokenherd.")
]
Namespace = Annotated[
    str | None,
    typer.Option(
        "--namespace",
        "-n",
        metavar="NAME",
        help="Default: that of the kubeconfig's context.",
        autocompletion=completion.namespaces,
    ),
]
OwnersNamespace = Annotated[
    str | None,
    typer.Option(
        "--namespace",
        "-n",
        metavar="NAME",
        help="The owner's. Default: all.",
        autocompletion=completion.namespaces,
    ),
]
EventTypes = Annotated[
    list[str] | None,
    typer.Option(
        "--type",
        "-t",
        metavar="TYPE",
        help="Such as token.issued, token or '*.deleted'. Repeat it, or use commas. Default: all.",
        autocompletion=completion.event_types,
    ),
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
    typer.Option(
        "--context",
        metavar="NAME",
        help="The kubeconfig's context. Default: its current one.",
        autocompletion=completion.contexts,
    ),
]
Nats = Annotated[
    str | None,
    typer.Option(
        "--nats",
        envvar="NATS_URL",
        metavar="URL",
        help="NATS, with JetStream. Default: the one that `tokenherd run` starts, else nats://127.0.0.1:4222.",
    ),
]
UsageNats = Annotated[
    str | None,
    typer.Option(
        "--nats",
        envvar="NATS_URL",
        metavar="URL",
        help="For last use by the audit log. Default: that of a running `tokenherd run`, else none.",
    ),
]
NatsToRead = Annotated[
    str | None,
    typer.Option(
        "--nats",
        envvar="NATS_URL",
        metavar="URL",
        help="Default: that of a running `tokenherd run`, else the chart's, else nats://127.0.0.1:4222.",
    ),
]
ChartNamespace = Annotated[
    str | None,
    typer.Option(
        "--own-namespace",
        envvar="TOKENHERD_NAMESPACE",
        metavar="NAME",
        help="Where tokenherd is installed. Default: where its ClusterRoleBindings lead, else tokenherd.",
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
LoggedCluster = Annotated[
    str,
    typer.Option(
        envvar="TOKENHERD_CLUSTER_NAME",
        metavar="NAME",
        help="In NATS: the cluster that the log is of, as a ManagedToken's spec.cluster names it.",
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
ExternalServer = Annotated[
    str | None,
    typer.Option(
        "--external-server",
        envvar="TOKENHERD_EXTERNAL_SERVER",
        metavar="URL",
        help="The local API server's address for outsiders: the default of secret.server.",
    ),
]
ExternalCaBundle = Annotated[
    str | None,
    typer.Option(
        "--external-ca-bundle",
        envvar="TOKENHERD_EXTERNAL_CA_BUNDLE",
        metavar="PEM",
        help="The certificates to trust at that address, as text. Default: those that tokenherd trusts.",
    ),
]

# What the running command was given for the options below, by the fields of a kubeconfig's user.
IMPERSONATE: dict[str, Any] = {}


def _impersonation_option(flag: str, metavar: str, help: str) -> Any:
    def remember(param: typer.CallbackParam, value: Any) -> None:
        IMPERSONATE[str(param.name)] = value

    return typer.Option(flag, metavar=metavar, callback=remember, expose_value=False, help=help)


def impersonation(
    as_user: Annotated[str | None, _impersonation_option("--as", "USER", "Act as this user.")] = None,
    as_groups: Annotated[
        list[str] | None, _impersonation_option("--as-group", "GROUP", "With --as: a group. Repeatable.")
    ] = None,
    as_uid: Annotated[str | None, _impersonation_option("--as-uid", "UID", "With --as: the UID.")] = None,
) -> None:
    """Each command with `--context` gets these options, and `connect.local_config` applies them."""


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
    paths = cluster_paths(clusters)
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


def external_endpoint(server: str | None, ca_bundle: str | None) -> Endpoint | None:
    """Held to the same rules as secret.server and secret.caBundle."""
    if ca_bundle and not server:
        raise TokenherdError("--external-ca-bundle needs --external-server")
    if ca_bundle and ("-----BEGIN CERTIFICATE-----" not in ca_bundle or "PRIVATE KEY-----" in ca_bundle):
        raise TokenherdError("--external-ca-bundle must be PEM certificates as text: no path, base64 or key")
    if server and not re.fullmatch(r"https://[^/?#@\s]+(/[^?#\s]*)?", server.strip()):
        raise TokenherdError("--external-server must be an https:// URL with no user, query or fragment")
    return Endpoint(server.strip(), ca_bundle or "") if server else None


def cluster_paths(values: list[str] | None) -> dict[str, str]:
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


def cluster_name(name: str) -> str:
    if not is_dns_label(name):
        raise TokenherdError(f"--cluster-name must be lower-case letters, digits and '-', not {name!r}")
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


def span(flag: str, text: str) -> float:
    """Like `seconds`, but it takes days too."""
    with parsing(flag):
        return parse_span(text)


def lifetime(text: str) -> float:
    duration = span("--lifetime", text)
    if not SHORTEST_LIFETIME <= duration <= LONGEST_LIFETIME:
        raise TokenherdError("--lifetime must be from 10m to 365d")
    return duration


def instant(flag: str, text: str | None) -> datetime | None:
    with parsing(flag):
        return None if text is None else parse_instant(text, datetime.now(UTC))
