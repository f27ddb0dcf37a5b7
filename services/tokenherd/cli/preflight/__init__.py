"""`tokenherd preflight`"""

from typing import Annotated, Any

import typer

from tokenherd.cli.options import Context, Format, Kubeconfig, Output

_WHAT, _WHO, _HOW = "What is installed", "Who installs it", "How to answer"


def _option(*flags: str, takes: str | None = None, panel: str, help: str) -> Any:
    return typer.Option(*flags, metavar=takes, rich_help_panel=panel, help=help, show_default=False)


def preflight(
    files: Annotated[
        list[str] | None,
        _option(
            "--filename", "-f", takes="PATH...", panel=_WHAT, help="Files or folders; - is standard input."
        ),
    ] = None,
    recursive: Annotated[
        bool | None,
        _option(
            "--recursive/--no-recursive",
            "-R",
            panel=_WHAT,
            help="Read folders as kubectl does with -R, or without. Default: with visible subfolders.",
        ),
    ] = None,
    namespace: Annotated[
        str | None,
        _option(
            "--namespace",
            "-n",
            takes="NAME",
            panel=_WHAT,
            help="For objects that name none. Default: the ServiceAccount's.",
        ),
    ] = None,
    chart: Annotated[
        str | None,
        _option("--chart", takes="CHART", panel=_WHAT, help="A chart, rendered by the helm on PATH."),
    ] = None,
    values: Annotated[
        list[str] | None, _option("--values", takes="PATH", panel=_WHAT, help="As in helm. Repeatable.")
    ] = None,
    settings: Annotated[
        list[str] | None, _option("--set", takes="KEY=VALUE", panel=_WHAT, help="As in helm. Repeatable.")
    ] = None,
    release: Annotated[
        str | None,
        _option("--release", takes="NAME", panel=_WHAT, help="The release's name. Default: release-name."),
    ] = None,
    crds: Annotated[
        list[str] | None,
        _option("--crds", takes="PATH...", panel=_WHAT, help="CRDs that someone else installs."),
    ] = None,
    service_account: Annotated[
        str | None,
        _option("--service-account", takes="NAMESPACE/NAME", panel=_WHO, help="It need not exist yet."),
    ] = None,
    user: Annotated[
        str | None, _option("--user", takes="NAME", panel=_WHO, help="A user, not a ServiceAccount.")
    ] = None,
    groups: Annotated[
        list[str] | None,
        _option(
            "--group", takes="NAME", panel=_WHO, help="Alone, or for the user or ServiceAccount. Repeatable."
        ),
    ] = None,
    manager: Annotated[
        bool,
        _option("--manager", panel=_WHO, help="A controller such as OLM: add cluster-wide list and watch."),
    ] = False,
    owner: Annotated[
        str | None,
        _option(
            "--owner",
            takes="RESOURCE.GROUP/NAME",
            panel=_WHO,
            help="With --manager: add update on its finalizers.",
        ),
    ] = None,
    rbac: Annotated[
        list[str] | None,
        _option("--rbac", takes="PATH...", panel=_HOW, help="Read RBAC from files, with no cluster."),
    ] = None,
    confirm: Annotated[
        bool, _option("--confirm", panel=_HOW, help="Drop what another of the cluster's authorisers allows.")
    ] = False,
    fix: Annotated[
        bool, _option("--fix", panel=_HOW, help="Print only the roles and bindings that close the gap.")
    ] = False,
    output: Output = Format.TABLE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """List every permission that a ServiceAccount lacks to install some manifests. It changes nothing.

    Exit status: 0 allowed, 1 permissions are missing, 2 could not answer.

    Example: tokenherd preflight -f manifests/ --service-account ci/deployer
    """
    from tokenherd.cli.preflight.options import Options
    from tokenherd.cli.preflight.run import run

    options = Options(
        files=files or [],
        recursive=recursive,
        namespace=namespace,
        chart=chart,
        values=values or [],
        settings=settings or [],
        release=release,
        crds=crds or [],
        service_account=service_account,
        user=user,
        groups=groups or [],
        manager=manager,
        owner=owner,
        rbac=rbac or [],
        confirm=confirm,
        fix=fix,
        output=output,
        kubeconfig=kubeconfig,
        context=context,
    )
    raise typer.Exit(0 if run(options) else 1)
