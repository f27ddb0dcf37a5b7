"""`tokenherd demo`"""

import os
import signal

import typer


def demo() -> None:
    """Watch a token heal itself, on a local control plane that is removed afterwards.

    It exits with 1 if any step does not hold.

    Example: tokenherd demo
    """
    from tokenherd.demo.stage import Disproved
    from tokenherd.demo.story import tell

    # The user's own login and TLS settings are for the user's own NATS.
    for name in [name for name in os.environ if name.startswith("NATS_")]:
        del os.environ[name]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        tell()
    except Disproved as error:
        typer.echo(f"FAILED: {error}", err=True)
        raise typer.Exit(1) from None
