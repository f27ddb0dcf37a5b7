"""`tokenherd demo` and `sandbox`"""

import os
import shlex
import signal
import time
from contextlib import suppress
from typing import Annotated

import typer


def demo() -> None:
    """Watch a token heal itself, on a local control plane that is removed afterwards.

    It exits with 1 if any step does not hold.

    Example: tokenherd demo
    """
    from tokenherd.demo.scenario import run_demo
    from tokenherd.demo.shell import StepFailed

    # The user's own login and TLS settings are for the user's own NATS.
    for name in [name for name in os.environ if name.startswith("NATS_")]:
        del os.environ[name]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        run_demo()
    except StepFailed as error:
        typer.echo(f"FAILED: {error}", err=True)
        raise typer.Exit(1) from None


def sandbox(
    apiserver_flag: Annotated[
        list[str] | None, typer.Option(metavar="FLAG", help="One more flag for kube-apiserver. Repeatable.")
    ] = None,
) -> None:
    """Run a local Kubernetes control plane and NATS, until Ctrl-C.

    Example: tokenherd sandbox --apiserver-flag=--service-account-max-token-expiration=1h
    """
    from tokenherd.embedded_nats.folders import write_private
    from tokenherd.sandbox import Sandbox, ensure_tools

    # SIGINT too, because a script's background jobs start with it ignored.
    for request in (signal.SIGINT, signal.SIGTERM):
        signal.signal(request, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        tools = ensure_tools()
        typer.echo("Starting etcd, kube-apiserver, kube-controller-manager and nats-server", err=True)
        with Sandbox(tools, apiserver_flags=apiserver_flag or ()) as running:
            exports = (
                f"export KUBECONFIG={shlex.quote(os.fspath(running.kubeconfig))}\n"
                f"export NATS_URL={shlex.quote(running.nats_url)}\n"
                f'export PATH={shlex.quote(os.fspath(tools.bin))}:"$PATH"\n'
            )
            env_file = write_private(running.folder / "env", exports)
            typer.echo(exports, nl=False)
            typer.echo(f"Ready. In another shell: . {shlex.quote(os.fspath(env_file))}", err=True)
            typer.echo("Ctrl-C stops the servers and deletes their data.", err=True)
            while True:
                running.raise_if_dead()
                time.sleep(0.2)
