"""The names of a cluster's roles, without their rules."""

from urllib.parse import quote

from tokenherd.kube.cluster import PAGE_SIZE, decoded
from tokenherd.kube.decoding import decode_list
from tokenherd.kube.transport import Transport
from tokenherd.model.kinds import RBAC_GROUP

_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"


async def read_role_names(transport: Transport, namespace: str) -> frozenset[str]:
    """Every ClusterRole. Or one page of a namespace's Roles, since a tenant can make any number."""
    collection = f"namespaces/{quote(namespace, safe='')}/roles" if namespace else "clusterroles"
    path, params = f"/apis/{RBAC_GROUP}/v1/{collection}", {"limit": str(PAGE_SIZE)}
    names: set[str] = set()
    while True:
        page = decoded(
            decode_list, await transport.request("GET", path, params=params, accept=_METADATA_ONLY)
        )
        names.update(item.metadata.name for item in page.items or ())
        if namespace or not page.metadata.next_page:
            return frozenset(names)
        params["continue"] = page.metadata.next_page
