"""Kubernetes Events on an owner, as `kubectl describe` shows them: written, and read back."""

from msgspec import Struct

from tokenherd.kube.client import Cluster
from tokenherd.kube.decoding import Metadata, Page
from tokenherd.kube.http import api
from tokenherd.model.events.reasons import REPAIRS, Problem, Reason
from tokenherd.model.events.text import narrate
from tokenherd.model.events.types import Event
from tokenherd.model.kinds import KINDS, Kind
from tokenherd.model.objects import Snapshot
from tokenherd.model.text.names import fit
from tokenherd.model.text.phrases import shortened

WARNINGS = ("reconcile.failed", "preflight.failed", "token.invalidated", "token.expiring")
_MAX_MESSAGE = 1024
_FAILURES = (Reason.FORBIDDEN, Reason.INVALID, Reason.WRITE_FAILED, Reason.CONFLICT)
_MAX_EVENTS = 5000


def is_worth_showing(event: Event) -> bool:
    """Token events, failures and repairs. The write that delivers a token is left to `token.issued`."""
    what, reason = event.what, event.data.reason
    if what.startswith("secret."):
        return reason == Reason.DRIFTED
    return (
        what.startswith(("reconcile.", "workload.", "preflight.", "token.", "access.")) or reason in REPAIRS
    )


async def show(cluster: Cluster, owner: Snapshot, event: Event) -> None:
    ref = owner.ref
    await cluster.post(
        # Events of cluster-scoped objects live in the default namespace.
        api.collection("v1", "events", ref.namespace or "default"),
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
            "message": shortened(narrate(event), _MAX_MESSAGE),
            "source": {"component": "tokenherd"},
            "firstTimestamp": event.time,
            "lastTimestamp": event.time,
            "count": 1,
        },
    )


class _Event(Struct, rename="camel"):
    metadata: Metadata
    involved_object: Metadata
    reason: str = ""
    message: str = ""


async def last_failures(cluster: Cluster, kind: Kind, namespace: str) -> dict[str, Problem]:
    """By the UID of each owner that has not recovered since. The API server keeps an Event for an hour."""
    path = api.collection("v1", "events", namespace if kind.namespaced else "default")
    params = {"fieldSelector": f"source=tokenherd,involvedObject.kind={kind.name}", "limit": str(_MAX_EVENTS)}
    events = (await api.get(cluster.transport, path, Page[_Event], params=params)).items or []
    # By resourceVersion, since their times have only whole seconds.
    events.sort(key=lambda event: event.metadata.resource_version.zfill(20))
    last = {
        each.involved_object.uid: each for each in events if each.reason in (*_FAILURES, Reason.RECOVERED)
    }
    return {
        uid: Problem(Reason(event.reason), uid, event.message)
        for uid, event in last.items()
        if event.reason in _FAILURES
    }
