"""Printing: in colour on a terminal, plain in a pipe. Text is never read as markup or terminal escapes."""

import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import msgspec
import typer

from tokenherd.cli.options import Format
from tokenherd.model.errors import TokenherdError
from tokenherd.model.text.phrases import printable

if TYPE_CHECKING:
    from rich.table import Table

_GAP = "   "
_MIN_LAST_COLUMN = 36  # A UID stays in one piece.


class Styled(NamedTuple):
    text: str
    style: str = ""  # One of rich's, such as "red" or "dim".


Cell = str | Styled


def print_table(headers: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """On a terminal only the last column wraps. With no room for that, whole lines wrap, as in kubectl."""
    if not sys.stdout.isatty():
        typer.echo(plain_table(headers, rows))
        return
    from rich.console import Console

    console, lines = Console(), list(rows)
    table, widths = rich_table(headers, lines), column_widths([headers, *lines])
    for column in table.columns[:-1]:
        column.no_wrap = True
    if sum(width + 2 for width in widths[:-1]) + min(widths[-1], _MIN_LAST_COLUMN) <= console.width:
        console.print(table)
        return
    if any(headers):
        print_row([Styled(header, "bold") for header in headers], widths)
    for line in lines:
        print_row(line, widths)


def print_row(cells: Sequence[Cell], widths: Sequence[int], indent: str = "") -> None:
    """For rows that are printed as they come. A cell that is too wide pushes the next ones along."""
    *leading, last = map(_printable, cells)
    pairs = zip(leading, widths, strict=False)
    print_line(indent, *(Styled(f"{cell.text:{width}}  ", cell.style) for cell, width in pairs), last)


def column_widths(rows: Iterable[Sequence[Cell]]) -> list[int]:
    return [max(1, *(len(_printable(cell).text) for cell in column)) for column in zip(*rows, strict=True)]


def rich_table(headers: Sequence[str], rows: Iterable[Sequence[Cell]]) -> "Table":
    """On a narrow terminal the widest columns wrap first. Nothing is cut off."""
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, show_header=any(headers))
    for header in headers:
        table.add_column(Text(header), overflow="fold")
    for row in rows:
        table.add_row(*(Text(*_printable(cell)) for cell in row))
    return table


def plain_table(headers: Sequence[str], rows: Iterable[Sequence[Cell]]) -> str:
    """One line a row, with `-` for an empty cell, so that awk counts columns right."""
    lines = [[_printable(cell).text or "-" for cell in row] for row in rows]
    if any(headers):
        lines.insert(0, list(headers))
    widths = column_widths(lines)
    return "\n".join(_GAP.join(map(str.ljust, line, widths)).rstrip() for line in lines)


def print_line(*cells: Cell, err: bool = False) -> None:
    """Prints the cells with nothing between them."""
    shown = list(map(_printable, cells))
    if (sys.stderr if err else sys.stdout).isatty():
        from rich.console import Console
        from rich.text import Text

        Console(stderr=err, soft_wrap=True).print(Text.assemble(*shown))
    else:
        typer.echo("".join(cell.text for cell in shown), err=err)


def warn(text: object) -> None:
    print_line(Styled(f"warning: {text}", "yellow"), err=True)


def print_fields(*fields: tuple[str, Cell]) -> None:
    """Labels and values, one under the other. An empty value is left out."""
    shown = [(label, value) for label, value in fields if _printable(value).text]
    for label, value in shown:
        print_row((Styled(label, "dim"), value), column_widths(shown), indent="  ")


def print_json(value: object) -> None:
    typer.echo(msgspec.json.format(msgspec.json.encode(value)))


def print_data(value: object, output: Format) -> None:
    """As JSON, or with `-o yaml` the same keys as YAML."""
    if output is Format.YAML:
        typer.echo(_as_yaml(value), nl=False)
    else:
        print_json(value)


def print_item(value: object, output: Format) -> None:
    """One of a stream: a line of JSON, or a YAML document."""
    typer.echo(f"---\n{_as_yaml(value).rstrip()}" if output is Format.YAML else msgspec.json.encode(value))


def print_name(kind: str, group: str, name: str) -> None:
    """For `-o name`, as kubectl writes it."""
    print_line(f"{kind.lower()}{group and f'.{group}'}/{name}")


def confirm(action: str, *, yes: bool) -> None:
    """Returns only if the user agrees. `action` follows "This will"."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise TokenherdError(f"this would {action}: add --yes to go ahead")
    typer.confirm(printable(f"This will {action}. Go ahead?"), abort=True, err=True)


def _as_yaml(value: object) -> str:
    from tokenherd.model.text.yaml import to_yaml

    return to_yaml(msgspec.json.decode(msgspec.json.encode(value)))


def _printable(cell: Cell) -> Styled:
    text, style = (cell, "") if isinstance(cell, str) else cell
    return Styled(printable(text), style)
