"""Lists, counts and names, as they go into a message."""

from collections.abc import Sequence

LONGEST_MESSAGE = 4096


def some_of(things: Sequence[str], at_most: int) -> str:
    more = f" and {len(things) - at_most} more" if len(things) > at_most else ""
    return ", ".join(things[:at_most]) + more


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def shortened(text: str, at_most: int = LONGEST_MESSAGE) -> str:
    """Both ends are kept: a message that quotes a long value often gives the cause after it."""
    if len(text) <= at_most:
        return text
    end = at_most // 8
    return f"{text[: at_most - end - 3]}...{text[-end:]}"


def printable(text: str) -> str:
    """A name may hold line breaks and terminal escapes."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)
