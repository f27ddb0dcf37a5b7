"""What a running service is given."""

from dataclasses import dataclass
from functools import cached_property

from opentelemetry.trace import Tracer

from tokenherd.kube.cluster import Cluster
from tokenherd.model.marks import Installation
from tokenherd.model.settings import Settings
from tokenherd.planning.wanted import Source
from tokenherd.sources import enabled
from tokenherd.telemetry.health import Health


@dataclass(frozen=True)
class Runtime:
    settings: Settings
    home: Cluster
    health: Health
    tracer: Tracer

    @cached_property
    def installation(self) -> Installation:
        return Installation(self.settings.name)

    @cached_property
    def sources(self) -> dict[str, Source]:
        """By the kind of their owners."""
        return enabled(self.settings.sources)
