"""`tokenherd nats-passwords`: the Job of a chart that was rendered with no access to the cluster."""

import secrets
from typing import Annotated

import typer

from tokenherd.cli import options

KEYS = ("services", "audit", "routes")
# An earlier rendering may have held the Secret. Argo CD and Flux must not delete it now that none does.
_KEPT = {
    "argocd.argoproj.io/sync-options": "Prune=false",
    "argocd.argoproj.io/compare-options": "IgnoreExtraneous",
    "kustomize.toolkit.fluxcd.io/prune": "disabled",
}


def nats_passwords(
    name: Annotated[str, typer.Argument(metavar="SECRET")],
    namespace: options.Namespace = None,
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Make the Secret with the passwords of the chart's NATS, unless it exists.

    Example: tokenherd nats-passwords tokenherd-nats -n tokenherd
    """
    import anyio

    from tokenherd.kube.auth.kubeconfig import load_config
    from tokenherd.kube.clusters import administering
    from tokenherd.kube.errors import ApiError
    from tokenherd.kube.http.transport import Transport
    from tokenherd.model.refs import LOCAL, Ref

    config = load_config(kubeconfig)
    ref = Ref(LOCAL, "Secret", namespace or config.namespace, name)

    async def ensure() -> str:
        manifest = {
            "metadata": {"name": name, "annotations": _KEPT},
            "stringData": {key: secrets.token_hex(20) for key in KEYS},
        }
        async with Transport(config) as transport:
            try:
                await administering.create(transport, ref, manifest)
            except ApiError as error:
                if error.status != 409:
                    raise
                await administering.patch(transport, ref, {"metadata": {"annotations": _KEPT}})
                return f"{ref} keeps its passwords."
        return f"Made {ref}."

    typer.echo(anyio.run(ensure))
