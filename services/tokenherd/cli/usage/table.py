"""Prints a usage report."""

from collections.abc import Iterator

from tokenherd.cli.options import Format
from tokenherd.cli.output import Cell, Styled, print_data, print_line, print_table, warn
from tokenherd.model.text.phrases import counted, some_of
from tokenherd.model.text.times import rfc3339
from tokenherd.usage.report import AccountUsage, ActionUsage, ClientUsage, Report, TokenUsage
from tokenherd.usage.tally import Tally

_COUNTS = ("REQUESTS", "DENIED", "FIRST USED", "LAST USED")
_MAX_TOKENS = 5  # For each account, unless one is selected.


def print_report(report: Report, tally: Tally, output: Format) -> None:
    if output.is_data:
        print_data(report, output)
    else:
        _print_tables(report, tally)
    for warning in report.warnings:
        warn(warning)


def _print_tables(report: Report, tally: Tally) -> None:
    selection = tally.selection
    is_one = bool(selection.token or selection.account)
    if report.accounts:
        print_table(
            ("ACCOUNT", "TOKEN", *_COUNTS, "FROM"), _rows(report, is_one, by_token=bool(selection.token))
        )
    else:
        who = "That token" if selection.token else "That account" if is_one else ""
        print_line(
            f"{who} made no request in this log." if who else "No ServiceAccount made a request in this log."
        )
    for account in report.accounts if is_one else ():
        print_line()
        clients = ((each.address, *_counts(each), each.user_agent) for each in account.clients)
        print_table(("ADDRESS", *_COUNTS, "USER AGENT"), clients)
        print_line()
        print_table(("VERB", "RESOURCE", "NAMESPACE", *_COUNTS, "NAME"), map(_action, account.actions))
    print_line()
    if issue := tally.issues.get(selection.token):
        print_line(f"{issue.by} asked for this token at {rfc3339(issue.at)}.")
    for finding in report.findings:
        print_line(Styled(finding.message, "yellow"))
    if report.unauthenticated and not is_one:
        print_line(f"{counted(report.unauthenticated, 'request')} got 401, which names no token or account.")
    covers = report.covers
    print_line(
        f"The log covers {rfc3339(covers.start)} to {rfc3339(covers.end)}."
        if covers
        else "The log has nothing from that time."
    )


def _rows(report: Report, show_all: bool, *, by_token: bool) -> Iterator[tuple[Cell, ...]]:
    tokens: dict[object, list[TokenUsage]] = {}
    for token in sorted(report.tokens, key=lambda each: each.last_used):
        tokens.setdefault(token.account, []).append(token)
    for account in report.accounts:
        own = tokens.get(account.account, [])
        shown = own if show_all else own[-_MAX_TOKENS:]
        for token in shown:
            yield _row(token, token.token_id or f"secret/{token.secret}")
        if not by_token and (len(shown) != 1 or shown[0].requests != account.requests):
            unnamed = sum(each.requests for each in own) < account.requests
            yield _row(account, Styled("(all)" if unnamed else f"(all {len(own)})", "dim"))


def _row(used: AccountUsage, token: Cell) -> tuple[Cell, ...]:
    return str(used.account), token, *_counts(used), some_of(used.addresses, 3)


def _action(action: ActionUsage) -> tuple[Cell, ...]:
    from tokenherd.preflight.report.text import target  # Slow to import.

    name = f"{action.name} (as {action.impersonating})".lstrip() if action.impersonating else action.name
    return action.verb, target(action.permission), action.namespace, *_counts(action), name


def _counts(used: AccountUsage | ClientUsage | ActionUsage) -> tuple[Cell, ...]:
    denied = Styled(str(used.denied), "red" if used.denied else "")
    return str(used.requests), denied, rfc3339(used.first_used), rfc3339(used.last_used)
