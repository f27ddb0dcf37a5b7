"""Telling a worker's own writes, as they come back through a watch, from changes that must wake the owner."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator

from msgspec import Struct

from tokenherd.bus.receipts import Receipt, Versions
from tokenherd.model.refs import Ref
from tokenherd.watcher.mirror import News

# After this a silent pass is no longer waited for, and a receipt no longer believed.
PATIENCE = 5
MOST_RECEIPTS = 5000


class Held(Struct):
    """Changes that came while their owner's pass was writing."""

    since: float
    refs: set[Ref]
    urgent: set[Ref]  # Those of them that may have killed a token.


class Echoes:
    def __init__(self, is_at: Callable[[Ref, str], bool]) -> None:
        self._is_at = is_at  # Whether the watcher last saw the object at that version.
        self._receipts: OrderedDict[Ref, tuple[float, Versions | None]] = OrderedDict()
        self.held: dict[Ref, Held] = {}

    def take(self, receipt: Receipt, now: float) -> None:
        self.expire(now)
        self._receipts[receipt.owner] = now + PATIENCE, receipt.versions
        self._receipts.move_to_end(receipt.owner)
        if len(self._receipts) > MOST_RECEIPTS:
            self._receipts.popitem(last=False)

    def expire(self, now: float) -> None:
        while self._receipts and next(iter(self._receipts.values()))[0] <= now:
            self._receipts.popitem(last=False)

    def is_writing(self, owner: Ref) -> bool:
        return owner in self._receipts and self._receipts[owner][1] is None

    def must_wake(self, owner: Ref, news: News) -> bool:
        """False too if that is not known yet. `released` then has the last word."""
        if not self.is_writing(owner):
            return not self._accounts_for(owner, (news.ref,))
        held = self.held.setdefault(owner, Held(news.seen_at, set(), set()))
        held.refs.add(news.ref)
        if news.urgent:
            held.urgent.add(news.ref)
        return False

    def released(self) -> Iterator[tuple[Ref, Held]]:
        """The owners whose pass is over, and did not know of all that was held."""
        for owner in [owner for owner in self.held if not self.is_writing(owner)]:
            held = self.held.pop(owner)
            if not self._accounts_for(owner, held.refs):
                held.urgent = {ref for ref in held.urgent if not self.left_as_it_is(owner, ref)}
                yield owner, held

    def left_as_it_is(self, owner: Ref, changed: Ref) -> bool:
        """Then the change is not urgent, as when a worker has itself deleted an anchor."""
        known = self._versions_told(owner).get(changed, ())
        return bool(known) and self._is_at(changed, known[-1])

    def _accounts_for(self, owner: Ref, changed: Iterable[Ref]) -> bool:
        """All that the pass rested on must still hold, and not only what it wrote. If an edit is undone
        meanwhile, the pass for that may have come too early to see these writes, and found nothing to do."""
        versions = self._versions_told(owner)
        return all(ref in versions and not self._is_at(ref, "") for ref in changed) and all(
            any(self._is_at(ref, version) for version in known) for ref, known in versions.items()
        )

    def _versions_told(self, owner: Ref) -> dict[Ref, tuple[str, ...]]:
        _, receipt = self._receipts.get(owner, (0, None))
        return dict(receipt or ())
