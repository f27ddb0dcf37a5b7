"""The `tokenherd` command: parse, call, print."""

import gc
import sys
import traceback

import typer

from tokenherd.cli.app import root_command
from tokenherd.model.errors import TokenherdError, first_of

COULD_NOT_ANSWER = 2


def main(name: str = "tokenherd") -> None:
    gc.set_threshold(20_000)  # The default collects far more often than needed.
    try:
        words = sys.argv[1:] or ["--help"]
        sys.exit(root_command(words[0]).main(words, name, standalone_mode=False))
    except Exception as error:
        from tokenherd.model.text.phrases import printable

        print("error:", printable(" ".join(_cause(first_of(error)).split())), file=sys.stderr)
        sys.exit(COULD_NOT_ANSWER)


def kubectl_plugin() -> None:
    main("kubectl tokenherd")


def _cause(error: BaseException) -> str:
    if isinstance(error, TokenherdError):
        return str(error)
    if isinstance(error, typer.TyperException):
        return f"{error.format_message()} (see --help)"
    if isinstance(error, typer.Abort):
        return "aborted"
    # A bug: say enough for a bug report.
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"unexpected {type(error).__name__} in {frame.name} ({frame.filename}:{frame.lineno}): {error}"
