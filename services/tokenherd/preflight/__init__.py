"""The permissions that someone lacks to install some manifests."""

from collections.abc import Iterable, Mapping

from tokenherd.model.permissions import Kinds, Subject, Verdict
from tokenherd.model.snapshot import Json
from tokenherd.preflight.documents import InvalidManifests
from tokenherd.preflight.manifests import read_manifests
from tokenherd.preflight.needs import as_replaced, needs_of, place
from tokenherd.preflight.rbac import Rbac
from tokenherd.preflight.rights import Rights
from tokenherd.preflight.verdict import judge

__all__ = ["InvalidManifests", "check"]

_MAX_GRANTED = 100_000  # Lower than the command's limit: this runs in a reconciler, on anyone's ConfigMap.


def check(
    manifests: Mapping[str, bytes],
    subject: Subject,
    namespace: str,
    kinds: Kinds,
    rbac: Iterable[Json],
) -> Verdict:
    """`namespace` is for objects that name none. `rbac` is a cluster's roles and bindings, each with `kind`.

    Raises InvalidManifests if they do not parse, hold no object, or use a kind that is not in `kinds`; or if
    their roles and bindings grant too many permissions to judge.
    """
    cluster = Rbac.of(rbac)
    bundle = place(read_manifests(manifests.items()), namespace, kinds)
    return judge(
        needs_of(bundle, cluster), Rights(subject, cluster, as_replaced(cluster, bundle)), _MAX_GRANTED
    )
