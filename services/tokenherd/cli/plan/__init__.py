"""`tokenherd plan`"""

import typer
from msgspec.structs import replace

from tokenherd.cli import options


def plan(
    source: options.Sources = None,
    output: options.Output = options.Format.TABLE,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    name: options.Name = None,
    cluster: options.Clusters = None,
    own_namespace: options.OwnNamespace = None,
    external_server: options.ExternalServer = None,
    external_ca_bundle: options.ExternalCaBundle = None,
) -> None:
    """Show what tokenherd would adopt, create, patch and delete. It only reads, and needs no NATS.

    It exits with 1 if anything would change, or stands in the way.

    Example: tokenherd plan --source rbacdefinition,addon
    """
    settings = options.installation_settings(kubeconfig, context, name, source, cluster, own_namespace)
    settings = replace(settings, external=options.external_endpoint(external_server, external_ca_bundle))
    import anyio

    from tokenherd.cli.plan.run import print_plan

    raise typer.Exit(0 if anyio.run(print_plan, settings, output) else 1)
