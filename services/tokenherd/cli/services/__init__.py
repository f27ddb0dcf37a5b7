"""`tokenherd watcher`, `reconciler` and `run`"""

import gc
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, TypeVar

import typer
from msgspec.structs import replace

from tokenherd.cli import options
from tokenherd.cli.services import limits
from tokenherd.cli.services.common import (
    Listen,
    LogLevel,
    StreamReplicas,
    checked_log_level,
    exit_on_signals,
    listen_address,
)
from tokenherd.model.errors import TokenherdError
from tokenherd.model.settings import DEFAULT_EVENT_LIMIT, Settings
from tokenherd.model.text.times import parse_size, parse_span

T = TypeVar("T", int, float)


# The three commands take the same settings.
HELP = {
    "run": "Run the watcher and a reconciler in one process. Without NATS_URL, it starts its own nats-server."
    "\n\nExample: tokenherd run --context kind-dev",
    "watcher": "Publish the cluster's changes to NATS. Run any number: they share the clusters."
    "\n\nExample: tokenherd watcher --nats nats://127.0.0.1:4222",
    "reconciler": "Keep accounts, RBAC and tokens as their owners ask. Run any number."
    "\n\nExample: tokenherd reconciler --nats nats://127.0.0.1:4222",
}


def serve(
    invocation: typer.Context,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    nats: options.Nats = None,
    source: options.Sources = None,
    name: options.Name = None,
    cluster: options.Clusters = None,
    own_namespace: options.OwnNamespace = None,
    external_server: options.ExternalServer = None,
    external_ca_bundle: options.ExternalCaBundle = None,
    listen: Listen = None,
    log_level: LogLevel = "info",
    no_guard: Annotated[
        bool,
        typer.Option(
            "--no-guard",
            envvar="TOKENHERD_NO_GUARD",
            help="Accept new and changed specs without the guard. "
            "Their authors can then get any token or role.",
        ),
    ] = False,
    claim: Annotated[
        str,
        typer.Option(
            envvar="TOKENHERD_CLAIM",
            metavar="DURATION",
            help="How long until the work of a silent worker is taken over. The same for all reconcilers.",
        ),
    ] = "15s",
    resync: Annotated[
        str,
        typer.Option(
            envvar="TOKENHERD_RESYNC",
            metavar="DURATION",
            help="How often the watcher checks that no change was missed.",
        ),
    ] = "3m",
    restore_grace: Annotated[
        str,
        typer.Option(
            envvar="TOKENHERD_RESTORE_GRACE",
            metavar="DURATION",
            help="How long restored objects wait for their owner to be restored too.",
        ),
    ] = "10m",
    audit_retention: Annotated[
        str | None,
        typer.Option(
            envvar="TOKENHERD_AUDIT_RETENTION",
            metavar="DURATION",
            help="How long audit events are kept; 0 is for ever. "
            "Default: as the stream has it, at first 400d.",
        ),
    ] = None,
    audit_max_size: Annotated[
        str | None,
        typer.Option(
            envvar="TOKENHERD_AUDIT_MAX_SIZE",
            metavar="SIZE",
            help="Past this, the oldest audit events go; 0 is no limit. "
            "Default: as the stream has it, at first 1Gi.",
        ),
    ] = None,
    namespace_event_limit: Annotated[
        int,
        typer.Option(
            envvar="TOKENHERD_NAMESPACE_EVENT_LIMIT",
            metavar="COUNT",
            help="Audit events a day from one namespace's edits, rotations and repairs; 0 is no limit.",
            min=0,
            max=10**9,
        ),
    ] = DEFAULT_EVENT_LIMIT,
    owner_label: Annotated[
        list[str] | None,
        typer.Option(
            envvar="TOKENHERD_OWNER_LABELS",
            metavar="KEY",
            help="Copy this label of each owner to its audit events: repeat it, or use commas.",
        ),
    ] = None,
    stream_replicas: StreamReplicas = None,
    max_lifetime: limits.MaxLifetime = None,
    allow_legacy_tokens: limits.AllowLegacyTokens = True,
    allow_other_audiences: limits.AllowOtherAudiences = True,
    allow_no_end_date: limits.AllowNoEndDate = True,
    exempt_namespace: limits.ExemptNamespaces = None,
) -> None:
    exit_on_signals()
    settings = replace(
        options.installation_settings(kubeconfig, context, name, source, cluster, own_namespace),
        external=options.external_endpoint(external_server, external_ca_bundle),
        nats_url=nats or "",
        listen=listen_address(listen),
        log_level=checked_log_level(log_level),
        no_guard=no_guard,
        claim=options.seconds("--claim", claim, at_least=1),
        resync=options.seconds("--resync", resync, at_least=1),
        restore_grace=options.seconds("--restore-grace", restore_grace),
        audit_retention=parse_retention(audit_retention),
        audit_max_bytes=parse_max_size(audit_max_size),
        namespace_event_limit=namespace_event_limit,
        owner_labels=_label_keys(owner_label),
        stream_replicas=stream_replicas,
        limits=limits.parse_limits(
            max_lifetime, allow_legacy_tokens, allow_other_audiences, allow_no_end_date, exempt_namespace
        ),
    )
    command = str(invocation.info_name)
    _import_runner()(("watcher", "reconciler") if command == "run" else (command,), settings)


def _label_keys(values: list[str] | None) -> tuple[str, ...]:
    from tokenherd.model.api.selectors import is_label

    keys = options.comma_list(values)
    for key in keys:
        if not is_label(key):
            raise TokenherdError(f"--owner-label must be a label's key, such as team, not {key!r}")
    return keys


def parse_retention(text: str | None) -> float | None:
    return _limit("--audit-retention", text, parse_span, "1s", "36500d")


def parse_max_size(text: str | None) -> int | None:
    return _limit("--audit-max-size", text, parse_size, "1Mi", "1000Ti")


def _limit(flag: str, text: str | None, parse: Callable[[str], T], least: str, most: str) -> T | None:
    if not text:
        return None
    with options.parsing(flag):
        limit = parse(text)
    if limit and not parse(least) <= limit <= parse(most):
        raise TokenherdError(f"{flag} must be from {least} to {most}, or 0 for no limit")
    return limit


def _import_runner() -> Callable[[Sequence[str], Settings], None]:
    """Nothing is repaired while a service starts, so this keeps the imports short."""
    gc.disable()  # There is no garbage yet.
    # structlog would load rich, for tracebacks that a service never prints.
    if hidden := "rich" not in sys.modules:
        sys.modules["rich"] = None  # type: ignore[assignment]
    from tokenherd.cli.services.process import run_services

    if hidden:
        del sys.modules["rich"]
    gc.freeze()
    gc.enable()
    return run_services
