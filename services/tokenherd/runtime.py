"""What a running service is given."""

from dataclasses import dataclass
from functools import cached_property

from opentelemetry.trace import Tracer

from tokenherd.kube.client import Cluster
from tokenherd.kube.clusters.manager import ClusterManager
from tokenherd.model.marks import Installation
from tokenherd.model.settings import Settings
from tokenherd.planning.desired import Source
from tokenherd.sources import enabled, installation_of
from tokenherd.telemetry.health import Health


@dataclass(frozen=True)
class Runtime:
    settings: Settings
    clusters: ClusterManager
    health: Health
    tracer: Tracer

    @property
    def local(self) -> Cluster:
        return self.clusters.local

    @cached_property
    def installation(self) -> Installation:
        return installation_of(self.settings.name, self.sources, self.settings.external)

    @cached_property
    def sources(self) -> dict[str, Source]:
        """By the kind of their owners."""
        return enabled(self.settings.sources)
