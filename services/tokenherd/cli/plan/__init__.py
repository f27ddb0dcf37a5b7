"""`tokenherd plan`"""

import typer

from tokenherd.cli import options


def plan(
    source: options.Sources = None,
    output: options.Output = options.Format.TABLE,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    name: options.Name = None,
    cluster: options.Clusters = None,
    own_namespace: options.OwnNamespace = None,
) -> None:
    """Show what tokenherd would adopt, create, patch and delete. It only reads, and needs no NATS.

    It exits with 1 if anything would change, or stands in the way.

    Example: tokenherd plan --source rbacdefinition,addon
    """
    settings = options.installation(kubeconfig, context, name, source, cluster, own_namespace)
    from tokenherd.cli.output import print_json
    from tokenherd.cli.plan import run

    foreseen = run.foresee(settings)
    for absent in foreseen.not_served:
        typer.echo(f"note: the source {absent} has no CRD on this cluster, so it would do nothing", err=True)
    if output is options.Format.JSON:
        print_json(run.as_json(foreseen))
    else:
        typer.echo(run.as_diff(foreseen))
    raise typer.Exit(1 if foreseen.changes or foreseen.problems else 0)
