"""Handling one object: index it, cache it if an owner may need it, and enqueue its owners."""

from contextlib import suppress

import structlog
from nats.aio.msg import Msg

from tokenherd.bus import cache, kv
from tokenherd.model.events.types import Cause
from tokenherd.model.kinds import (
    ACCOUNT,
    MANAGED_TOKEN,
    NAMESPACE,
    SECRET,
    SIGNING_KEYS,
    can_exist,
    could_own,
)
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import Ref
from tokenherd.model.tokens import delivery_in
from tokenherd.runtime import Runtime
from tokenherd.sources import indexed_owners
from tokenherd.sources.managedtoken.status import awaits_revocation
from tokenherd.telemetry import metrics
from tokenherd.telemetry.tokens import TokenTally
from tokenherd.watcher.cache_writer import CacheWriter
from tokenherd.watcher.enqueue import Enqueuer
from tokenherd.watcher.index import Index, Indexed

log = structlog.get_logger(service="watcher")


class ChangeHandler:
    def __init__(self, runtime: Runtime, index: Index, writer: CacheWriter, enqueuer: Enqueuer) -> None:
        self._runtime, self._index, self._writer, self._enqueuer = runtime, index, writer, enqueuer
        self.tokens = TokenTally()

    def load(self, message: Msg, watched_kinds: set[str]) -> None:
        """Takes over an entry of the cache, so that a watcher that starts publishes only what has changed."""
        if message.subject.startswith(cache.OWNED):
            owned = kv.decode(message.data, cache.OwnedObjects)
            if owned and could_own(owned.owner) and message.subject == cache.owned_subject(owned.owner):
                self._writer.found(message)
                self._index.owned_changed.add(owned.owner)
            return
        change = cache.change_in(message.subject, message.data)
        if change:
            self._enqueuer.resync(filter(could_own, change.former_owners))
        if change and (seen := change.snapshot) and seen.ref.kind in watched_kinds:
            self._writer.found(message)
            with suppress(Exception):  # It may be forged. The list puts it right.
                self._index.update(seen.ref, seen, self._owners_of(seen))

    def known(self, cluster: str, kind: str) -> set[Ref]:
        return self._index.refs(cluster, kind)

    async def wait_for_room(self) -> None:
        await self._enqueuer.wait_for_room()

    def seen(self, seen: Snapshot) -> None:
        if not can_exist(seen.ref):
            return  # Its name is too long for any owner to ask for.
        try:
            self._apply(seen)
        except Exception:
            # One object must not end the watcher, which would meet it again at each start.
            log.exception("an object cannot be read, and is left out of the cache", object=seen.ref.key)
            self.deleted(seen.ref)

    def deleted(self, ref: Ref, uid: str = "") -> None:
        """`uid` is known only if the watch showed the deletion itself."""
        self.tokens.see(ref, None)
        if before := self._index.get(ref):
            self._writer.remove(cache.object_subject(ref), cache.encode_tombstone(ref, uid))
            metrics.CHANGES.labels(ref.kind).inc()
            cause, owners = Cause.of("deleted", ref, uid or before.uid), self._index.update(ref, None)
            self._enqueuer.changed(owners, cause, priority=_may_kill_a_token(ref, before, None))

    def _apply(self, seen: Snapshot) -> None:
        ref, before, owners = seen.ref, self._index.get(seen.ref), self._owners_of(seen)
        if ref.kind == MANAGED_TOKEN.name:
            self.tokens.see(ref, seen)
        subject, written = cache.object_subject(ref), False
        if entry := self._entry_for(seen, owners):
            written = self._writer.put(subject, cache.encode_object(entry))
            metrics.CHANGES.labels(ref.kind).inc(written)
        else:
            self._writer.remove(subject, cache.encode_tombstone(ref, ""))
        if before and before.uid != seen.uid:
            cause = Cause.of("deleted", ref, before.uid)  # And made again, between two lists.
        else:
            cause = Cause.of("updated" if before else "created", ref, seen.uid)
        affected = self._index.update(ref, seen, owners)
        self._enqueuer.changed(affected, cause, priority=_may_kill_a_token(ref, before, seen))
        if written and owners and before == self._index.get(ref):
            # The object is as it was, so its entry was wrong, and a worker may have believed that.
            self._enqueuer.resync(owners, force=True)

    def _owners_of(self, seen: Snapshot) -> tuple[Ref, ...]:
        return indexed_owners(seen, self._runtime.installation, self._runtime.sources)

    def _entry_for(self, seen: Snapshot, owners: tuple[Ref, ...]) -> Snapshot | None:
        """Other people's Roles, bindings and Secrets are not copied. Any owner may name their accounts."""
        installation = self._runtime.installation
        if owners or seen.ref.kind in (NAMESPACE.name, SIGNING_KEYS.name):
            return seen
        if installation.marks_on(seen) or installation.lost_its_marks(seen):
            return seen
        return cache.outline(seen) if seen.ref.kind == ACCOUNT.name else None


def _may_kill_a_token(ref: Ref, before: Indexed | None, seen: Snapshot | None) -> bool:
    if before is None or ref.kind not in (MANAGED_TOKEN.name, ACCOUNT.name, SECRET.name):
        return False
    if seen is None or seen.uid != before.uid:
        return True
    if ref.kind == MANAGED_TOKEN.name:
        return awaits_revocation(seen)
    delivery = delivery_in(seen)
    return delivery is not None and delivery.digest != seen.digest
