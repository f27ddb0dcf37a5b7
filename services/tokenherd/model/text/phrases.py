"""Lists, counts and names, as they go into a message."""

from collections.abc import Sequence


def some_of(things: Sequence[str], at_most: int) -> str:
    more = f" and {len(things) - at_most} more" if len(things) > at_most else ""
    return ", ".join(things[:at_most]) + more


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def printable(text: str) -> str:
    """A name may hold line breaks and terminal escapes."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)
