"""`tokenherd crds`"""

import typer

from tokenherd.cli import options


def crds(source: options.Sources = None) -> None:
    """Print tokenherd's CustomResourceDefinition. It needs no cluster.

    Example: tokenherd crds | kubectl apply -f -
    """
    from tokenherd.model.crd import managed_token_crd
    from tokenherd.model.yamltext import to_yaml

    options.source_names(source)
    typer.echo(to_yaml(managed_token_crd()), nl=False)
