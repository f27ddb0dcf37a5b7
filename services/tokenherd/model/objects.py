"""What tokenherd knows of an object, of a change to one, and of an API server's address."""

from typing import Any

from msgspec import Struct

from tokenherd.model.kinds import Kind
from tokenherd.model.refs import Ref

Json = dict[str, Any]


class Snapshot(Struct, frozen=True, omit_defaults=True):
    """Safe to publish: of a Secret's data it holds only a digest of tokenherd's own keys."""

    ref: Ref
    uid: str
    version: str
    created: float = 0
    generation: int = 0
    terminating: bool = False
    api_version: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    fields: Json = {}
    digest: str = ""
    owner_references: tuple[Json, ...] = ()
    deleted_at: float = 0

    def controller(self, kind: Kind) -> str | None:
        """The name in its controlling ownerReference, if that is of this kind."""
        for reference in self.owner_references:
            group = reference.get("apiVersion", "").rpartition("/")[0]
            if reference.get("controller") and (group, reference.get("kind")) == (kind.group, kind.name):
                return str(reference.get("name"))
        return None


class Change(Struct, frozen=True, omit_defaults=True):
    """The newest state of a watched object. With no snapshot it is a tombstone."""

    v: int
    ref: Ref
    snapshot: Snapshot | None = None
    oversized: bool = False  # The snapshot lacks its fields: read the object from the cluster.
    deleted_uid: str = ""  # Of a tombstone, if the watcher saw the deletion itself.
    former_owners: tuple[Ref, ...] = ()  # Whom its marks named before. Only older watchers wrote this.
    # For other watchers, where there is no whole snapshot to tell these by.
    owners: tuple[Ref, ...] = ()
    term: int | None = None  # Of the digest.


class Endpoint(Struct, frozen=True):
    """The public half of a kubeconfig. It never holds a credential."""

    server: str
    ca_pem: str = ""  # Empty: the system's trust store.
    tls_server_name: str = ""
    insecure: bool = False
    proxy_url: str = ""
