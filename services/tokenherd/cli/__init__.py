"""The `tokenherd` command: parse, call, print."""

import sys

from tokenherd.model.errors import TokenherdError, first_of

COULD_NOT_ANSWER = 2


def main() -> None:
    from tokenherd.cli.app import app

    try:
        app(prog_name="tokenherd")
    except Exception as raised:
        error = first_of(raised)
        why = str(error) if isinstance(error, TokenherdError) else f"{_where(error)}: {error}"
        print("error:", " ".join(why.split()), file=sys.stderr)
        sys.exit(COULD_NOT_ANSWER)


def _where(error: BaseException) -> str:
    """Enough to report a bug by, in one line."""
    import traceback

    frames = traceback.extract_tb(error.__traceback__)
    place = f" in {frames[-1].name} ({frames[-1].filename}:{frames[-1].lineno})" if frames else ""
    return f"unexpected {type(error).__name__}{place}"
