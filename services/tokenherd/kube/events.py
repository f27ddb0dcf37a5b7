"""Kubernetes Events on an owner, as `kubectl describe` shows them."""

from tokenherd.kube.cluster import Cluster
from tokenherd.model.events import Event
from tokenherd.model.kinds import KINDS
from tokenherd.model.names import fit
from tokenherd.model.narration import narrate
from tokenherd.model.reasons import REPAIRS, Reason
from tokenherd.model.snapshot import Snapshot

WARNINGS = ("reconcile.failed", "preflight.failed", "token.invalidated", "token.expiring")
_MAX_MESSAGE = 1024


def is_worth_showing(event: Event) -> bool:
    """Failures and repairs. The write that delivers a token is left to `token.issued`."""
    what, reason = event.what, event.data.reason
    if what.startswith("secret."):
        return reason == Reason.DRIFTED
    return what.startswith(("reconcile.", "workload.", "preflight.", "token.expiring")) or reason in REPAIRS


async def show(cluster: Cluster, owner: Snapshot, event: Event) -> None:
    ref = owner.ref
    await cluster.post(
        # Events of cluster-scoped objects live in the default namespace.
        f"/api/v1/namespaces/{ref.namespace or 'default'}/events",
        {
            "metadata": {"name": fit(ref.name, f".{event.id.replace('-', '')[:16]}")},
            "involvedObject": {
                "apiVersion": owner.api_version or KINDS[ref.kind].api_version(),
                "kind": ref.kind,
                "namespace": ref.namespace,
                "name": ref.name,
                "uid": owner.uid,
            },
            "type": "Warning" if event.what in WARNINGS else "Normal",
            "reason": event.data.reason,
            "message": narrate(event)[:_MAX_MESSAGE],
            "source": {"component": "tokenherd"},
            "firstTimestamp": event.time,
            "lastTimestamp": event.time,
            "count": 1,
        },
    )
