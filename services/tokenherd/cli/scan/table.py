"""Prints a scan as a table."""

import sys

from tokenherd.cli.output import Cell, Styled, column_widths, print_line, print_row, print_table
from tokenherd.cli.scan import words
from tokenherd.inventory.report import Report, Token
from tokenherd.model.text.phrases import some_of

_HEADERS = ("STATE", "ACCOUNT", "EXPIRES", "LAST USED", "RISKS")
_STYLES = {"dead": "bold red", "alive": "green", "unknown": "yellow", "foreign": "cyan"}
_AT_MOST = 2  # Risks and holders in a row, without -o wide.


def print_tokens(report: Report, *, wide: bool) -> None:
    at_most = sys.maxsize if wide else _AT_MOST
    headers = (_HEADERS[0], "TOKEN ID", *_HEADERS[1:]) if wide else _HEADERS
    rows = [_cells(token, at_most, wide=wide) for token in report.tokens]
    holders = [some_of(words.holder_words(token), at_most) for token in report.tokens]
    if rows and sys.stdout.isatty():
        # One line a token would be wider than any terminal.
        widths = column_widths([headers, *rows])
        print_row([Styled(header, "bold") for header in headers], widths)
        for token, row, held in zip(report.tokens, rows, holders, strict=True):
            print_row(row, widths)
            print_line(Styled("  in    ", "dim"), held)
            print_line(Styled("  next  ", "dim"), token.advice)
    elif rows:
        lines = zip(rows, holders, report.tokens, strict=True)
        print_table((*headers, "HELD IN", "NEXT"), [(*row, held, token.advice) for row, held, token in lines])
    if rows:
        print_line()
    print_line(Styled(words.summary(report), "bold"))
    if report.skipped:
        print_line(Styled("The scan is not complete. It skipped:", "yellow"))
        for gap in report.skipped:
            print_line(f"  - {gap}")
    print_line(Styled("No scan can see:", "dim"))
    for unseen in report.cannot_see:
        print_line(Styled(f"  - {unseen}", "dim"))


def _cells(token: Token, at_most: int, *, wide: bool) -> list[Cell]:
    state = f"dead ({token.reason})" if token.state == "dead" else token.state
    is_alive = token.state == "alive"
    return [
        Styled(state, _STYLES[token.state]),
        *([token.token_id] if wide else []),
        words.account_words(token),
        Styled(words.expiry_words(token), "yellow" if is_alive and not token.expires_at else ""),
        words.use_words(token),
        Styled(words.risk_words(token, at_most), "red" if is_alive and token.risks else ""),
    ]
