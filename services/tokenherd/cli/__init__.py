"""The `tokenherd` command: parse, call, print."""

import sys

from tokenherd.model.errors import TokenherdError

COULD_NOT_ANSWER = 2


def main() -> None:
    from tokenherd.cli.app import app

    try:
        app(prog_name="tokenherd")
    except TokenherdError as error:
        print("error:", " ".join(str(error).split()), file=sys.stderr)
        sys.exit(COULD_NOT_ANSWER)
