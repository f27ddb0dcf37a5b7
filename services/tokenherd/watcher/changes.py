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
from tokenherd.model.refs import LOCAL, Ref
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

    def load(self, message: Msg, watched_kinds: set[str]) -> Ref | None:
        """Takes in an entry that another watcher wrote. Returns the object that it shows to exist."""
        if message.subject.startswith(cache.OWNED):
            self._load_owned(message)
            return None
        change = cache.change_in(message.subject, message.data)
        if change and change.former_owners:
            self._enqueuer.resync(filter(could_own, change.former_owners))
        if not change or change.ref.kind not in watched_kinds:
            return None
        owners = tuple(
            each for each in change.owners if could_own(each) and each.kind in self._runtime.sources
        )
        if not (seen := change.snapshot):
            self.unload(change.ref, change.deleted_uid, owners)
            return None
        is_new = self._writer.found(message)
        with suppress(Exception):  # It may be forged. The list puts it right.
            self._update(seen, owners or self._owners_of(seen), is_new, change.term)
        return seen.ref

    def unload(self, ref: Ref, uid: str = "", owners: tuple[Ref, ...] = ()) -> None:
        """Its entry is gone. If it came and went between two reads, only `owners` tells whose it was."""
        self._writer.gone(cache.object_subject(ref))
        self._remove(ref, uid, self._index.get(ref) or Indexed(0, uid, owners))

    def _load_owned(self, message: Msg) -> None:
        owned = kv.decode(message.data, cache.OwnedObjects)
        if owned and could_own(owned.owner) and message.subject == cache.owned_subject(owned.owner):
            self._index.owned_changed.add(owned.owner)
            if owned.objects or owned.owner in self._index.owned:
                self._writer.found(message)
            else:
                self._writer.gone(message.subject)
                self._index.owned_changed.remove(owned.owner)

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
            self._writer.remove(cache.object_subject(ref), cache.encode_tombstone(ref, uid, before.owners))
            metrics.CHANGES.labels(ref.kind).inc()
            self._remove(ref, uid, before)

    def _remove(self, ref: Ref, uid: str, before: Indexed) -> None:
        owners = {*before.owners, *self._index.affected_by(ref), *self._index.update(ref, None)}
        cause = Cause.of("deleted", ref, uid or before.uid)
        self._enqueuer.changed(owners, cause, priority=_may_kill_a_token(ref, before, None))

    def _apply(self, seen: Snapshot) -> None:
        ref, owners = seen.ref, self._owners_of(seen)
        if ref.kind == MANAGED_TOKEN.name:
            self.tokens.see(ref, seen)
        subject, written = cache.object_subject(ref), False
        if entry := self._entry_for(seen, owners):
            written = self._writer.put(subject, entry)
            metrics.CHANGES.labels(ref.kind).inc(written)
        else:
            self._writer.remove(subject, cache.encode_tombstone(ref, ""))
        self._update(seen, owners, written)

    def _update(
        self, seen: Snapshot, owners: tuple[Ref, ...], written: bool, term: int | None = None
    ) -> None:
        ref, before = seen.ref, self._index.get(seen.ref)
        if before and before.uid != seen.uid:
            cause = Cause.of("deleted", ref, before.uid)  # And made again, between two lists.
        else:
            cause = Cause.of("updated" if before else "created", ref, seen.uid)
        affected = self._index.update(ref, seen, owners, term)
        self._enqueuer.changed(affected, cause, priority=_may_kill_a_token(ref, before, seen))
        if written and owners and before == self._index.get(ref):
            # The object is as it was, so its entry was wrong, and a worker may have believed that.
            self._enqueuer.resync(owners, force=True)

    def _owners_of(self, seen: Snapshot) -> tuple[Ref, ...]:
        return indexed_owners(seen, self._runtime.installation, self._runtime.sources)

    def _entry_for(self, seen: Snapshot, owners: tuple[Ref, ...]) -> bytes | None:
        """Other people's Roles, bindings and Secrets are not copied. Any owner may name their accounts."""
        installation = self._runtime.installation
        if owners or seen.ref.kind in (NAMESPACE.name, SIGNING_KEYS.name):
            return cache.encode_object(seen, owners)
        if installation.marks_on(seen) or installation.lost_its_marks(seen):
            return cache.encode_object(seen)
        if seen.ref.kind == ACCOUNT.name:
            return cache.encode_object(cache.outline(seen))
        # An owner can depend on it, and the watcher that enqueues may know that cluster only by the cache.
        return None if seen.ref.cluster == LOCAL or seen.ref.kind == SECRET.name else cache.encode_note(seen)


def _may_kill_a_token(ref: Ref, before: Indexed | None, seen: Snapshot | None) -> bool:
    if before is None or ref.kind not in (MANAGED_TOKEN.name, ACCOUNT.name, SECRET.name):
        return False
    if seen is None or seen.uid != before.uid:
        return True
    if ref.kind == MANAGED_TOKEN.name:
        return awaits_revocation(seen)
    delivery = delivery_in(seen)
    return delivery is not None and delivery.digest != seen.digest
