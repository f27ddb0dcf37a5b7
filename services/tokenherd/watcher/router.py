"""From changes to the owners that must look at them."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator

from opentelemetry.trace import Tracer

from tokenherd.bus.connection import Bus
from tokenherd.bus.needs import who_needs
from tokenherd.bus.work import Lane, Wake, could_own
from tokenherd.concurrency import in_batches
from tokenherd.model.kinds import KINDS
from tokenherd.model.refs import Ref
from tokenherd.planning.world import EVERY_NAMESPACE
from tokenherd.telemetry.traces import current_traceparent
from tokenherd.watcher.echoes import Echoes
from tokenherd.watcher.mirror import News

LONGEST_RUN = 32


class Router:
    def __init__(self, bus: Bus, tracer: Tracer, echoes: Echoes) -> None:
        self._bus, self._tracer, self._echoes = bus, tracer, echoes

    def by_marks(self, batch: list[News]) -> list[Wake]:
        """And those that were held for a pass which is now over. The urgent ones come first."""
        wakes = self._wakes_for((news, news.owners) for news in batch)
        for owner, held in self._echoes.released():
            wakes += self.by_name([owner], Lane.of(urgent=bool(held.urgent)), held.since)
        return sorted(wakes, key=lambda wake: wake.lane is Lane.BULK)

    async def by_needs(self, batch: list[News]) -> list[Wake]:
        """Only once the changes are on the bus: a worker writes its need, and then looks there again."""
        needs = await who_needs(self._bus, list({ref for news in batch for ref in _needed_as(news.ref)}))
        return self._wakes_for((news, _among(needs, news)) for news in batch) if needs else []

    def by_name(self, owners: Iterable[Ref], lane: Lane, noticed: float | None = None) -> Iterator[Wake]:
        for owner in owners:
            with self._tracer.start_as_current_span("wake", attributes={"tokenherd.owner": owner.key}):
                traceparent = current_traceparent()
            yield Wake(owner, lane, traceparent, noticed)

    def _wakes_for(self, concerned: Iterable[tuple[News, Iterable[Ref]]]) -> list[Wake]:
        wakes: dict[tuple[Ref, Lane], Wake] = {}
        for news, owners in concerned:
            keys = [(own, self._lane_of(own, news)) for own in owners]
            keys = [key for key in keys if key not in wakes and self._echoes.must_wake(key[0], news)]
            if not keys:
                continue
            about = {"tokenherd.object": news.ref.key, "tokenherd.change": "seen" if news.seen else "deleted"}
            with self._tracer.start_as_current_span(f"watch {news.ref.kind}", attributes=about):
                traceparent = current_traceparent()
            wakes |= {key: Wake(*key, traceparent, news.seen_at) for key in keys}
        return list(wakes.values())

    def _lane_of(self, owner: Ref, news: News) -> Lane:
        return Lane.of(urgent=news.urgent and not self._echoes.left_as_it_is(owner, news.ref))


def in_runs(owners: Iterable[Ref]) -> Iterator[Ref]:
    """Those of one namespace are cheaper to serve together. But a large one must take turns with the rest."""
    by_namespace = defaultdict(list)
    for owner in owners:
        by_namespace[owner.namespace].append(owner)
    turns = deque(in_batches(neighbours, LONGEST_RUN) for neighbours in by_namespace.values())
    while turns:
        if run := next(turn := turns.popleft(), None):
            yield from run
            turns.append(turn)


def _among(needs: dict[Ref, frozenset[Ref]], news: News) -> set[Ref]:
    needy = {owner for ref in _needed_as(news.ref) for owner in needs.get(ref, ())}
    return set(filter(could_own, needy.difference(news.owners)))


def _needed_as(ref: Ref) -> tuple[Ref, ...]:
    if KINDS[ref.kind].custom:  # An owner, which no other uses.
        return ()
    is_a_namespace = (ref.cluster, ref.kind) == (EVERY_NAMESPACE.cluster, EVERY_NAMESPACE.kind)
    return (ref, EVERY_NAMESPACE) if is_a_namespace else (ref,)
