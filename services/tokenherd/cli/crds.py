"""`tokenherd crds`"""

from typing import Annotated

import typer

from tokenherd.cli import options
from tokenherd.model.errors import TokenherdError


def crds(
    source: options.Sources = None,
    rbac_definition: Annotated[
        bool,
        typer.Option(
            "--rbac-definition", help="Add RBACDefinition's CRD, for a cluster without rbac-manager."
        ),
    ] = False,
    remote: Annotated[
        bool, typer.Option("--remote", help="Print instead the account and RBAC that another cluster needs.")
    ] = False,
    name: options.Name = None,
) -> None:
    """Print the CRD, the guard for the enabled sources, and the users' roles. It needs no cluster.

    Example: tokenherd crds | kubectl apply -f -
    """
    from tokenherd.model.crd import rbac_definition_crd
    from tokenherd.model.prerequisites import prerequisites
    from tokenherd.model.rights import remote_manifests
    from tokenherd.model.yamltext import to_yaml

    sources = options.source_names(source)
    if remote and rbac_definition:
        raise TokenherdError("--remote and --rbac-definition are for different clusters: give one of them")
    if remote:
        documents = remote_manifests(name and options.installation_name(name))
    else:
        documents = [*prerequisites(sources), *([rbac_definition_crd()] if rbac_definition else [])]
    typer.echo(to_yaml(*documents), nl=False)
