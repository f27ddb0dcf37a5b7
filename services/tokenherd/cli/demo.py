"""`tokenherd demo`"""

import signal

import typer


def demo() -> None:
    """Watch a token heal itself, on a local control plane that is removed afterwards.

    It exits with 1 if any step does not hold.

    Example: tokenherd demo
    """
    from tokenherd.demo.stage import Disproved
    from tokenherd.demo.story import tell

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        tell()
    except Disproved as error:
        typer.echo(f"FAILED: {error}", err=True)
        raise typer.Exit(1) from None
