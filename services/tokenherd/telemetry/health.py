"""The dependencies that a service is waiting for, in the log and at /readyz."""

import time
from collections.abc import Awaitable, Callable, Iterator

import structlog
from prometheus_client.core import Metric

from tokenherd.telemetry.metrics import gauge

LOG_AGAIN_SECONDS = 30

log = structlog.get_logger()


class Dependency:
    def __init__(self, name: str, service: str, *, essential: bool) -> None:
        """The service is ready without a dependency that is not essential."""
        self.name = name
        self.trouble: str | None = "not tried yet"
        self.essential = self._usually_essential = essential
        self._labels = {"service": service}
        self._logged_at: float | None = None

    def down(self, why: object, *, essential: bool = True) -> None:
        self.essential = essential and self._usually_essential
        now, trouble = time.monotonic(), str(why)
        if trouble != self.trouble or self._logged_at is None or now - self._logged_at > LOG_AGAIN_SECONDS:
            log.warning(f"waiting for {self.name}", why=trouble, **self._labels)
            self._logged_at = now
        self.trouble = trouble

    def up(self) -> None:
        if self._logged_at is not None:
            log.info(f"no longer waiting for {self.name}", **self._labels)
        self.trouble = self._logged_at = None


class Health:
    def __init__(self) -> None:
        self._dependencies: dict[tuple[str, str], Dependency] = {}
        # It runs while the service still works.
        self.before_stop: Callable[[], Awaitable[None]] | None = None

    def dependency(self, service: str, name: str, *, essential: bool = True) -> Dependency:
        return self._dependencies.setdefault((service, name), Dependency(name, service, essential=essential))

    def metrics(self) -> Iterator[Metric]:
        ready: dict[str, bool] = {}
        for (service, _), item in self._dependencies.items():
            ready[service] = ready.get(service, True) and not (item.trouble and item.essential)
        yield gauge("tokenherd_ready", "1 if the service has all that it depends on.", "component", ready)

    def missing(self) -> list[str]:
        down = (item for item in self._dependencies.values() if item.trouble and item.essential)
        return list(dict.fromkeys(f"{item.name}: {item.trouble}" for item in down))
