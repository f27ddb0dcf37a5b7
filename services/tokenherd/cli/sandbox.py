"""`tokenherd sandbox`"""

import os
import shlex
import signal
import time
from contextlib import suppress
from typing import Annotated

import typer

CHECK_SECONDS = 0.2


def sandbox(
    apiserver_flag: Annotated[
        list[str] | None, typer.Option(metavar="FLAG", help="One more flag for kube-apiserver. Repeatable.")
    ] = None,
) -> None:
    """Run a local Kubernetes control plane and NATS, until Ctrl-C.

    Example: tokenherd sandbox --apiserver-flag=--service-account-max-token-expiration=1h
    """
    from tokenherd.sandbox import Sandbox, ensure_tools
    from tokenherd.sandbox.folders import write_private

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
                time.sleep(CHECK_SECONDS)
