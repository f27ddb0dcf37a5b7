"""`tokenherd kubeconfig`"""

from typing import Annotated

import typer

from tokenherd.cli import options


def kubeconfig(
    name: options.ManagedTokenName,
    namespace: options.Namespace = None,
    output: Annotated[
        options.Format,
        options.output_option(options.Format.JSON, options.Format.YAML, help="Default: yaml."),
    ] = options.Format.TABLE,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Print a ManagedToken's delivered kubeconfig, token included. Its expiry goes to standard error.

    Exit status: 0 fine, 1 it is not ready, 2 could not answer.

    Example: tokenherd kubeconfig deployer -n ci > deployer.kubeconfig
    """
    import anyio

    from tokenherd.cli.connect import local_config
    from tokenherd.cli.kubeconfig.run import print_kubeconfig
    from tokenherd.cli.names import parse_managed_token

    namespace, name = parse_managed_token(name, namespace)
    config = local_config(kubeconfig, context)
    as_json = output is options.Format.JSON
    ready = anyio.run(print_kubeconfig, config, namespace or config.namespace, name, as_json)
    raise typer.Exit(0 if ready else 1)
