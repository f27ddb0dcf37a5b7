"""`tokenherd doctor`"""

from typing import Annotated

import typer

from tokenherd.cli import options


def doctor(
    trial: Annotated[
        bool, typer.Option("--trial", help="Also create a ManagedToken in -n, try its token, and delete it.")
    ] = False,
    timeout: options.Timeout = "30s",
    namespace: options.Namespace = None,
    output: options.Output = options.Format.TABLE,
    nats: options.NatsToRead = None,
    source: options.Sources = None,
    name: options.Name = None,
    cluster: options.Clusters = None,
    own_namespace: options.ChartNamespace = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Check an installation's CRD, guard, rights, NATS, services, clusters and clocks.

    Each failure comes with its fix. Without --trial it changes nothing.

    Exit status: 0 nothing failed, 1 a check failed, 2 the cluster cannot be reached.

    Example: tokenherd doctor

    Example: tokenherd doctor --trial -n ci
    """
    import anyio

    from tokenherd.cli.chart.nats import NatsOptions
    from tokenherd.cli.doctor.findings import State, print_findings
    from tokenherd.cli.doctor.run import Question, examine

    question = Question(
        NatsOptions(nats, name, kubeconfig, context, own_namespace),
        source,
        cluster,
        namespace,
        options.seconds("--timeout", timeout) if trial else None,
    )
    findings = anyio.run(examine, question)
    print_findings(findings, output)
    raise typer.Exit(1 if any(each.state is State.FAILED for each in findings) else 0)
