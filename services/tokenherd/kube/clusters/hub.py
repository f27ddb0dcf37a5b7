"""What a hub knows of its other clusters, as the `cluster` commands read it."""

from contextlib import suppress
from dataclasses import dataclass

from tokenherd.kube.auth.credentials import ConnectionConfig
from tokenherd.kube.client import Cluster, NotServed
from tokenherd.kube.clusters import registration
from tokenherd.kube.decoding import RawObject
from tokenherd.kube.http.transport import Transport
from tokenherd.manifests.registration import CLUSTER_UID, cluster_of, is_own_credential
from tokenherd.model.errors import TokenherdError
from tokenherd.model.kinds import MANAGED_TOKEN, SECRET
from tokenherd.model.marks import MARKS, Marks
from tokenherd.model.objects import Endpoint, Snapshot
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.text import versioned_json


@dataclass(frozen=True)
class Registered:
    """The labelled Secrets of one cluster."""

    name: str
    secrets: list[RawObject]

    @property
    def bootstrap(self) -> RawObject | None:
        found = registration.bootstrap_secrets(self.name, self.secrets)
        if len(found) > 1:
            raise TokenherdError(f"the cluster {self.name} cannot be used: {self.fault}")
        return found[0] if found else None

    @property
    def annotations(self) -> dict[str, str]:
        found = registration.bootstrap_secrets(self.name, self.secrets)
        return (found and found[0].metadata.annotations) or {}

    @property
    def installations(self) -> set[str]:
        """Those that have delivered a token of their own for it."""
        texts = ((secret.metadata.annotations or {}).get(MARKS) for secret in self.secrets)
        return {marks.installation for text in texts if (marks := versioned_json.load(text, Marks))}

    @property
    def fault(self) -> str:
        entry = registration.from_secrets(self.secrets).get(self.name)
        return entry if isinstance(entry, str) else ""

    @property
    def config(self) -> ConnectionConfig | None:
        entry = registration.from_secrets(self.secrets).get(self.name)
        with suppress(TokenherdError):
            return entry.configs()[-1] if isinstance(entry, registration.Registration) else None
        return None

    @property
    def endpoint(self) -> Endpoint | None:
        return Transport(config).endpoint() if (config := self.config) else None

    def leads_to(self, uid: str, endpoint: Endpoint) -> bool | None:
        """Whether it registers that cluster, or None if nothing tells. One made by hand has no UID."""
        if uid and CLUSTER_UID in self.annotations:
            return self.annotations[CLUSTER_UID] == uid
        if own := self.endpoint:
            return own.server == endpoint.server or bool(own.ca_pem and own.ca_pem == endpoint.ca_pem)
        return None


class Hub:
    def __init__(self, transport: Transport, namespace: str) -> None:
        self.transport, self.namespace = transport, namespace
        self.cluster = Cluster(LOCAL, transport)

    def secret_ref(self, name: str) -> Ref:
        return Ref(LOCAL, SECRET.name, self.namespace, name)

    async def registered(self) -> dict[str, Registered]:
        listed = await registration.list_secrets(self.transport, self.namespace)
        grouped = registration.by_cluster(listed.items or [])
        return {name: Registered(name, secrets) for name, secrets in grouped.items()}

    async def owners(self, namespace: str = "") -> list[Snapshot]:
        try:
            return [owner async for page, _ in self.cluster.pages(MANAGED_TOKEN, namespace) for owner in page]
        except NotServed as error:
            raise TokenherdError(f"{error}: is tokenherd installed on this cluster?") from None

    def is_credential(self, owner: Snapshot) -> bool:
        return owner.ref.namespace == self.namespace and is_own_credential(owner)

    async def credential_for(self, name: str) -> Snapshot | None:
        owners = await self.owners(self.namespace)
        return next((each for each in owners if self.is_credential(each) and cluster_of(each) == name), None)
