"""Printing: in colour on a terminal, plain in a pipe. Text is never read as markup or terminal escapes."""

import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import msgspec
import typer

from tokenherd.preflight.wording import printable

if TYPE_CHECKING:
    from rich.table import Table

_GAP = "   "


class Styled(NamedTuple):
    text: str
    style: str = ""  # One of rich's, such as "red" or "dim".


Cell = str | Styled


def print_table(headers: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    if sys.stdout.isatty():
        from rich.console import Console

        Console().print(rich_table(headers, rows))
    else:
        typer.echo(plain_table(headers, rows))


def rich_table(headers: Sequence[str], rows: Iterable[Sequence[Cell]]) -> "Table":
    """On a narrow terminal the widest columns wrap first. Nothing is cut off."""
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, show_header=any(headers))
    for header in headers:
        table.add_column(Text(header), overflow="fold")
    for row in rows:
        table.add_row(*(Text(*_shown(cell)) for cell in row))
    return table


def plain_table(headers: Sequence[str], rows: Iterable[Sequence[Cell]]) -> str:
    """One line a row, with `-` for an empty cell, so that awk counts columns right."""
    lines = [[_shown(cell).text or "-" for cell in row] for row in rows]
    if any(headers):
        lines.insert(0, list(headers))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(_GAP.join(map(str.ljust, line, widths)).rstrip() for line in lines)


def print_line(*cells: Cell, err: bool = False) -> None:
    """The cells run on, with nothing between them."""
    shown = list(map(_shown, cells))
    if (sys.stderr if err else sys.stdout).isatty():
        from rich.console import Console
        from rich.text import Text

        Console(stderr=err, soft_wrap=True).print(Text.assemble(*shown))
    else:
        typer.echo("".join(cell.text for cell in shown), err=err)


def print_fields(*fields: tuple[str, Cell]) -> None:
    """Labels and values, one under the other. An empty value is left out."""
    shown = [(label, value) for label, value in fields if _shown(value).text]
    width = max((len(label) for label, _ in shown), default=0) + 2
    for label, value in shown:
        print_line("  ", Styled(label.ljust(width), "dim"), value)


def print_json(value: object) -> None:
    typer.echo(msgspec.json.format(msgspec.json.encode(value)))


def _shown(cell: Cell) -> Styled:
    text, style = (cell, "") if isinstance(cell, str) else cell
    return Styled(printable(text), style)
