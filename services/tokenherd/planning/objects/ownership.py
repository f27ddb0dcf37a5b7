"""Where an owner's objects can be.

Anyone can write marks in a namespace of their own. So outside the owner's namespace, marks count only at an
address that the owner asks for, or is known to have asked for. The journal is one such record. It can only
narrow what marks say: it never makes an object the owner's.
"""

from collections.abc import Mapping
from functools import cached_property

from msgspec.structs import replace

from tokenherd.model.journal import Asked, JournalState
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.planning.desired import DesiredState, StatusState

MOST_FORMER_ADDRESSES = 256
LISTING_SECONDS = 600  # That the watcher may need to list the local cluster, after NATS has lost its data.
_FIRST_RECONCILE_SECONDS = 2  # An owner that is older than this when it is first seen may have a past.


def is_in_owners_namespace(owner: Ref, ref: Ref) -> bool:
    """Whether it takes as much to write there as to write the owner."""
    return not ref.namespace or (ref.cluster, ref.namespace) == (owner.cluster, owner.namespace)


class OwnershipCheck:
    def __init__(
        self,
        owner: Snapshot | None,
        marked: Mapping[Ref, Snapshot],
        desired: DesiredState,
        from_status: StatusState,
        state: JournalState,
        anchor_prefix: str,
        now: float,
    ) -> None:
        self.desired, self._owner, self._marked, self._from_status = desired, owner, marked, from_status
        self._state, self._anchor_prefix, self._now = state, anchor_prefix, now
        # An entry from before an upgrade has only `objects`.
        self._is_lost = state.asked is None and not (state.objects and state.generation)
        # A status that says that all is done also says that nothing is left over, unless it was unreachable.
        self._is_settled = bool(desired.token and from_status.settled)
        self._asked = state.asked or Asked()

    def includes(self, ref: Ref, created: float = 0) -> bool:
        """For an object outside the owner's namespace. `created` is 0 if it cannot be read."""
        address = self._address(ref)
        if address in self._current or address in self._recorded:
            return True
        # What is left is a forgery, or was made before the journal was lost. The two look the same.
        is_remote = ref.cluster != LOCAL
        if self._is_lost:
            return is_remote or not self._is_settled
        is_listed_late = self._now < self._asked.unsure_until or (is_remote and created > 0)
        return is_listed_late and created < self._asked.since and self._has_a_past

    def to_remember(self, objects: frozenset[Ref], *, forged: bool) -> Asked:
        """Journaled before each write, so that a create is on record whenever it lands."""
        assert self._owner
        asked, owner = self._asked, self._owner.ref
        if self._is_lost:
            now = int(self._now)
            asked = Asked(since=now, unsure_until=0 if self._is_settled else now + LISTING_SECONDS)
        earlier = (*sorted(map(self._address, objects)), *asked.addresses)
        former = dict.fromkeys(
            ref for ref in earlier if ref not in self._current and not is_in_owners_namespace(owner, ref)
        )
        pending = sorted(ref for ref in self._current - objects if not is_in_owners_namespace(owner, ref))
        return replace(asked, addresses=(*pending, *list(former)[:MOST_FORMER_ADDRESSES]), forged=forged)

    @cached_property
    def _current(self) -> frozenset[Ref]:
        desired = self.desired
        refs = {
            thing.ref for things in (desired.accounts, desired.rbac) for thing in things
        } | desired.kept_as_is
        anchors = (
            [replace(desired.token.account, kind="Secret", name=self._anchor_prefix)] if desired.token else []
        )
        return frozenset((*refs, *anchors))

    @cached_property
    def _recorded(self) -> frozenset[Ref]:
        anchors = filter(None, (token.anchor_ref for token in self._from_status.live_tokens))
        known = (*self._state.objects, *self._asked.addresses, *self.desired.formerly, *anchors)
        return frozenset(map(self._address, known))

    @cached_property
    def _has_a_past(self) -> bool:
        """Whether the owner, or an earlier one of its name, was there before the journal knew of it."""
        owner, since = self._owner, self._asked.since
        if owner is None or owner.created < since - _FIRST_RECONCILE_SECONDS:
            return True
        older = (ref for ref, seen in self._marked.items() if seen.created < since)
        return any(is_in_owners_namespace(owner.ref, ref) or ref in self._current for ref in older)

    def _address(self, ref: Ref) -> Ref:
        """An anchor's name is random, so those in one namespace share an address."""
        is_anchor = ref.kind == "Secret" and ref.name.startswith(self._anchor_prefix)
        return replace(ref, name=self._anchor_prefix) if is_anchor else ref
