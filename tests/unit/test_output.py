"""Tables keep users' text as text."""

from rich.console import Console

from tokenherd.cli.output import Styled, plain_table, rich_table

ODD = "[bold]a[/]:smile:\x1b[2J\nb"
SHOWN = r"[bold]a[/]:smile:\x1b[2J\nb"


def test_a_plain_table_has_a_line_for_each_row_and_a_word_for_each_cell():
    table = plain_table(["NAME", "WHY"], [["", Styled("gone", "red")], [ODD, ""]])

    assert [line.split() for line in table.splitlines()] == [["NAME", "WHY"], ["-", "gone"], [SHOWN, "-"]]


def test_a_terminal_gets_neither_markup_nor_escapes_from_a_cell():
    console = Console(force_terminal=True, width=80)
    with console.capture() as captured:
        console.print(rich_table(["NAME"], [[ODD]]))

    assert SHOWN in captured.get() and "\x1b[2J" not in captured.get()
