"""How an installation is set up."""

from msgspec import Struct

from tokenherd.model.api.tenant_limits import TenantLimits
from tokenherd.model.objects import Endpoint

DEFAULT_NATS_URL = "nats://127.0.0.1:4222"
DEFAULT_EVENT_LIMIT = 50_000


class Settings(Struct, frozen=True, kw_only=True):
    name: str = "default"
    named: bool = False  # Other clusters are shared with other installations, so they need a name given.
    clusters: dict[str, str] = {}  # Paths of kubeconfigs.
    namespace: str | None = None  # Where labelled Secrets add more.
    sources: tuple[str, ...] = ("managedtoken",)
    kubeconfig: str | None = None
    context: str | None = None
    external: Endpoint | None = None  # The local cluster, as outsiders reach it.
    nats_url: str = DEFAULT_NATS_URL
    log_level: str = "info"
    listen: tuple[str, int] | None = None
    no_guard: bool = False  # Accept what no admission policy has checked.
    claim: float = 15  # Seconds until a silent worker's owner is taken over.
    resync: float = 180  # Seconds between two resyncs.
    restore_grace: float = 600  # Seconds that an orphan waits for its owner to be restored too.
    audit_retention: float | None = None  # Seconds. 0: no limit. None: as the stream has it.
    audit_max_bytes: int | None = None  # Likewise.
    namespace_event_limit: int = DEFAULT_EVENT_LIMIT  # Audit events a day. 0: no limit.
    owner_labels: tuple[str, ...] = ()  # The keys of those that are copied to audit events.
    stream_replicas: int | None = None  # None: as the streams have it, at first 1.
    limits: TenantLimits = TenantLimits()

    def __repr__(self) -> str:
        # The NATS URL can hold a password.
        return f"Settings(name={self.name!r})"
