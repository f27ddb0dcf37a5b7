"""The services' settings for how much the streams keep, and in how many copies."""

from collections.abc import Callable
from typing import Annotated, TypeVar

import typer

from tokenherd.cli import options
from tokenherd.model.errors import TokenherdError
from tokenherd.model.quantities import parse_size, parse_span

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


def age(text: str | None) -> float | None:
    return _limit("--audit-retention", text, parse_span, "1s", "36500d")


def size(text: str | None) -> int | None:
    return _limit("--audit-max-size", text, parse_size, "1Mi", "1000Ti")


def _limit(flag: str, text: str | None, parse: Callable[[str], T], least: str, most: str) -> T | None:
    if not text:
        return None
    with options.parsing(flag):
        limit = parse(text)
    if limit and not parse(least) <= limit <= parse(most):
        raise TokenherdError(f"{flag} must be from {least} to {most}, or 0 for no limit")
    return limit
