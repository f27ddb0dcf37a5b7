"""`tokenherd forward`"""

import os
from datetime import datetime
from enum import StrEnum
from typing import Annotated

import typer

from tokenherd.cli import options
from tokenherd.cli.services import common
from tokenherd.model.errors import TokenherdError


class Format(StrEnum):
    CLOUDEVENTS = "cloudevents"
    SLACK = "slack"
    TEXT = "text"


def forward(
    durable: Annotated[
        str,
        typer.Option(
            envvar="TOKENHERD_FORWARD_DURABLE",
            metavar="NAME",
            help="NATS keeps the position under this name. Give each destination its own.",
        ),
    ],
    url: Annotated[
        str | None,
        typer.Option(
            "--url",
            envvar="TOKENHERD_FORWARD_URL",
            metavar="URL",
            help="Where to post each event. Default: standard output.",
        ),
    ] = None,
    format: Annotated[
        Format, typer.Option(help="CloudEvents JSON, a message for a Slack-style webhook, or a line of text.")
    ] = Format.CLOUDEVENTS,
    types: options.EventTypes = None,
    namespace: options.OwnersNamespace = None,
    selector: Annotated[
        str | None,
        typer.Option(
            "--selector",
            "-l",
            metavar="KEY=VALUE",
            help="The owner's labels, with commas between. Events have only those in TOKENHERD_OWNER_LABELS.",
        ),
    ] = None,
    since: Annotated[
        str,
        typer.Option(
            metavar="TIME", help="Where a new --durable begins: now, start, a time, or an age such as 7d."
        ),
    ] = "now",
    ca_file: Annotated[
        str | None, typer.Option(metavar="PATH", help="The CA to trust for --url. Default: the system's.")
    ] = None,
    nats: options.Nats = None,
    name: options.Name = None,
    listen: common.Listen = None,
    log_level: common.LogLevel = "info",
) -> None:
    """Send audit events to an HTTP endpoint, a chat channel or standard output, at least once and in order.

    TOKENHERD_FORWARD_AUTHORIZATION, such as 'Bearer TOKEN', is sent as the Authorization header.

    Example: tokenherd forward --durable siem --since start --url https://siem.example.com/events

    Example: tokenherd forward --durable chat --format slack -t token.revoked -l team=web --url "$HOOK"
    """
    common.exit_on_signals()
    from tokenherd.bus.audit_log.subscribe import check_durable
    from tokenherd.cli.services.process import run_optional
    from tokenherd.forward import service
    from tokenherd.forward.endpoint import Endpoint
    from tokenherd.model.events.filter import EventFilter

    check_durable("--durable", durable)
    url = os.environ.get("TOKENHERD_FORWARD_URL") if url is None else url  # typer passes over an empty one.
    authorization = os.environ.get("TOKENHERD_FORWARD_AUTHORIZATION", "").strip()
    route = service.Route(
        durable=durable,
        start=_start(since),
        selection=EventFilter(
            types=options.comma_list(types), namespace=namespace or None, labels=_labels(selector or "")
        ),
        format=format,
        # An empty --url, as from a variable that is not set, must not use up the events.
        endpoint=None if url is None else Endpoint(url.strip(), authorization, ca_file),
    )
    run_optional(
        "forward",
        common.optional_settings(listen=listen, log_level=log_level, nats=nats, name=name),
        lambda settings, health, _: service.forward(route, settings.nats_url, health),
    )


def _start(since: str) -> datetime | int | None:
    if since in ("now", "start"):
        return 1 if since == "start" else None
    return options.instant("--since", since)


def _labels(selector: str) -> dict[str, str]:
    labels: dict[str, str] = {}
    for term in options.comma_list([selector]):
        key, equals, value = map(str.strip, term.replace("==", "=").partition("="))
        if not equals or key in labels or key.endswith("!"):
            raise TokenherdError(f"--selector takes only KEY=VALUE, and each key once, not {term!r}")
        labels[key] = value
    return labels
