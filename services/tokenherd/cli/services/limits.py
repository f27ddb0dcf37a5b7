"""The options for the limits on tenants. The webhook enforces them, and a reconciler reports by them."""

from typing import Annotated

import typer

from tokenherd.cli import options
from tokenherd.model.api import tenant_limits as names
from tokenherd.model.api.tenant_limits import TenantLimits
from tokenherd.model.errors import TokenherdError
from tokenherd.model.refs import is_dns_label

_PANEL = "Limits for tenants"

MaxLifetime = Annotated[
    str | None,
    typer.Option(
        "--max-lifetime",
        envvar=names.MAX_LIFETIME,
        metavar="DURATION",
        help="The longest spec.token.lifetime, such as 24h or 7d. Default: no limit.",
        rich_help_panel=_PANEL,
    ),
]
AllowLegacyTokens = Annotated[
    bool,
    typer.Option(
        "--allow-legacy-tokens/--deny-legacy-tokens",
        envvar=names.ALLOW_LEGACY_TOKENS,
        help="Whether spec.token.legacy may be set.",
        rich_help_panel=_PANEL,
    ),
]
AllowOtherAudiences = Annotated[
    bool,
    typer.Option(
        "--allow-other-audiences/--deny-other-audiences",
        envvar=names.ALLOW_OTHER_AUDIENCES,
        help="Whether spec.token.audiences may be set.",
        rich_help_panel=_PANEL,
    ),
]
AllowNoEndDate = Annotated[
    bool,
    typer.Option(
        "--allow-no-end-date/--deny-no-end-date",
        envvar=names.ALLOW_NO_END_DATE,
        help="Whether spec.expiresAt may be left out.",
        rich_help_panel=_PANEL,
    ),
]
ExemptNamespaces = Annotated[
    list[str] | None,
    typer.Option(
        "--exempt-namespace",
        envvar="TOKENHERD_EXEMPT_NAMESPACES",
        metavar="NAME",
        help="A namespace that these limits do not apply to: repeat it, or use commas.",
        rich_help_panel=_PANEL,
    ),
]


def parse_limits(
    max_lifetime: str | None,
    legacy_tokens: bool,
    other_audiences: bool,
    no_end_date: bool,
    exempt: list[str] | None,
) -> TenantLimits:
    namespaces = options.comma_list(exempt)
    if wrong := next((name for name in namespaces if not is_dns_label(name)), None):
        raise TokenherdError(f"--exempt-namespace must be a namespace's name, not {wrong!r}")
    return TenantLimits(_lifetime(max_lifetime), legacy_tokens, other_audiences, no_end_date, namespaces)


def _lifetime(text: str | None) -> str:
    """Days become hours, so that a refusal shows the limit in a form that a spec can have."""
    if not (text := (text or "").strip()):
        return ""
    seconds = options.span("--max-lifetime", text)
    if not options.SHORTEST_LIFETIME <= seconds <= options.LONGEST_LIFETIME:
        raise TokenherdError("--max-lifetime must be from 10m to 8760h, as a token's lifetime is")
    if "d" not in text:
        return text
    return f"{seconds:.0f}s" if seconds % 3600 else f"{seconds / 3600:.0f}h"
