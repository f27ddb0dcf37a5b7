"""Reading back the Kubernetes Events in which tokenherd says that an owner fails, or has recovered."""

from urllib.parse import quote

import msgspec
from msgspec import Struct

from tokenherd.kube.cluster import Cluster, decoded
from tokenherd.model.kinds import Kind
from tokenherd.model.reasons import Problem, Reason

_FAILURES = (Reason.FORBIDDEN, Reason.INVALID, Reason.WRITE_FAILED, Reason.CONFLICT)
_MOST_READ = 5000


class _Metadata(Struct, rename="camel"):
    uid: str = ""
    resource_version: str = ""


class _Event(Struct, rename="camel"):
    metadata: _Metadata
    involved_object: _Metadata
    reason: str = ""
    message: str = ""


class _Events(Struct):
    items: list[_Event] | None = None


async def last_failures(cluster: Cluster, kind: Kind, namespace: str) -> dict[str, Problem]:
    """By the UID of each owner that has not recovered since. The API server keeps an Event for an hour."""
    namespace = namespace if kind.namespaced else "default"
    within = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
    params = {"fieldSelector": f"source=tokenherd,involvedObject.kind={kind.name}", "limit": str(_MOST_READ)}
    answer = await cluster.transport.request("GET", f"/api/v1{within}/events", params=params)
    events = decoded(msgspec.json.Decoder(_Events).decode, answer).items or []
    # Their times have only whole seconds.
    events.sort(key=lambda event: event.metadata.resource_version.zfill(20))
    last = {
        each.involved_object.uid: each for each in events if each.reason in (*_FAILURES, Reason.RECOVERED)
    }
    return {
        uid: Problem(Reason(event.reason), uid, event.message)
        for uid, event in last.items()
        if event.reason in _FAILURES
    }
