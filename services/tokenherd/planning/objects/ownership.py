"""Which objects are an owner's.

Anyone can write marks in a namespace of their own. So outside the owner's namespace, marks count only at an
address that the owner asks for, or is known to have asked for. The journal is one such record. It can only
narrow what marks say: it never makes an object the owner's.
"""

import dataclasses
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from tokenherd.model.bus.journal import Asked, JournalState
from tokenherd.model.kinds import KINDS, MANAGED, MANAGED_TOKEN, MANAGED_TOKEN_SET
from tokenherd.model.marks import ANCHOR_PREFIX
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.text.names import fingerprint
from tokenherd.planning.desired import DesiredState, StatusState
from tokenherd.planning.observed import ObservedState

MOST_FORMER_ADDRESSES = 256
LISTING_SECONDS = 600  # That the watcher may need to list the local cluster, after NATS has lost its data.
_FIRST_RECONCILE_SECONDS = 2  # An owner that is older than this when it is first seen may have a past.


def _is_in_owners_namespace(owner: Ref, ref: Ref) -> bool:
    """Whether it takes as much to write there as to write the owner."""
    return not ref.namespace or (ref.cluster, ref.namespace) == (owner.cluster, owner.namespace)


@dataclass
class Ownership:
    me: Ref
    owner: Snapshot | None
    observed: ObservedState
    before: JournalState
    from_status: StatusState
    reaches_out: bool
    now: float  # By the local API server's clock.
    desired: DesiredState = field(default_factory=DesiredState)

    def __post_init__(self) -> None:
        # An entry from before an upgrade has only `objects`.
        self._journal_is_lost = self.before.asked is None and not (
            self.before.objects and self.before.generation
        )
        # A status that says that all is done also says that nothing is left over, unless it was unreachable.
        self._is_settled = bool(self.desired.token and self.from_status.settled)
        self._asked = self.before.asked or Asked()

    def given(self, desired: DesiredState) -> "Ownership":
        """Once the source has said what the owner asks for, more objects can count as its own."""
        result = dataclasses.replace(self, desired=desired)
        result.marked = self.marked  # The same, and slow to work out for thousands of objects.
        return result

    @cached_property
    def anchor_prefix(self) -> str:
        return f"{ANCHOR_PREFIX}{fingerprint(self.observed.installation.name, self.me.key)}-"

    def is_anchor(self, ref: Ref) -> bool:
        return ref.kind == "Secret" and ref.name.startswith(self.anchor_prefix)

    def is_expected_at(self, ref: Ref) -> bool:
        """Whether the owner's spec alone says that it may have an object there."""
        return _is_in_owners_namespace(self.me, ref) or self._address(ref) in self._current

    def owns(self, seen: Snapshot, *, asked_for: bool = False) -> bool:
        if self.owned.get(seen.ref) is seen:
            return True
        return self._is_marked(seen, asked_for) and (
            asked_for or self._can_have(seen.ref, self.observed.created_at(seen))
        )

    @cached_property
    def owned(self) -> dict[Ref, Snapshot]:
        return {
            ref: seen
            for ref, seen in self.marked.items()
            if self._can_have(ref, self.observed.created_at(seen))
        }

    @property
    def on_unreachable_clusters(self) -> set[Ref]:
        """What may be the owner's, on clusters that cannot be read."""
        return {
            ref
            for ref in self.observed.marked
            if ref.cluster in self.observed.unavailable and self._can_have(ref)
        }

    @property
    def has_forged_marks(self) -> bool:
        return len(self.marked) > len(self.owned)

    def _is_marked(self, seen: Snapshot, asked_for: bool = False) -> bool:
        installation = self.observed.installation
        if self.is_anchor(seen.ref):
            # Its name says whose it is, so that spoiling its marks does not save its token.
            return installation.marks_on(seen) is not None or installation.lost_its_marks(seen)
        if marks := installation.marks_on(seen):
            return self.me.key in marks.owners or (asked_for and self.me.key in marks.outlives)
        return asked_for and installation.lost_its_marks(seen)

    @cached_property
    def marked(self) -> dict[Ref, Snapshot]:
        kinds = (MANAGED_TOKEN,) if self.me.kind == MANAGED_TOKEN_SET.name else MANAGED
        candidates = (
            self.observed.get(ref) for ref in sorted(self.observed.marked) if KINDS[ref.kind] in kinds
        )
        return {seen.ref: seen for seen in candidates if seen and self._is_marked(seen)}

    def _can_have(self, ref: Ref, created: float = 0) -> bool:
        if _is_in_owners_namespace(self.me, ref):
            return True
        # Tokens are delivered only in the owner's namespace.
        is_delivered = ref.kind == "Secret" and not self.is_anchor(ref)
        return self.reaches_out and not is_delivered and self._was_asked_for(ref, created)

    def _was_asked_for(self, ref: Ref, created: float = 0) -> bool:
        """For an object outside the owner's namespace. `created` is 0 if it cannot be read."""
        # The namespace of its ServiceAccount counts as a whole. Whoever can write there can kill its tokens
        # anyway, and a grant there is then found even if NATS has lost the plan that made it.
        addresses = {self._address(ref), self._anchors_beside(ref)}
        if addresses & self._current or addresses & self._recorded:
            return True
        # What is left is a forgery, or was made before the journal was lost. The two look the same.
        is_remote = ref.cluster != LOCAL
        if self._journal_is_lost:
            return is_remote or not self._is_settled
        is_listed_late = self.now < self._asked.unsure_until or (is_remote and created > 0)
        return is_listed_late and created < self._asked.since and self._has_a_past

    def to_remember(self, objects: frozenset[Ref]) -> Asked:
        """Journaled before each write, so that a create is on record whenever it lands."""
        asked, owner = self._asked, self.me
        if self._journal_is_lost:
            now = int(self.now)
            asked = Asked(since=now, unsure_until=0 if self._is_settled else now + LISTING_SECONDS)
        earlier = (*sorted(map(self._address, objects)), *asked.addresses)
        former = dict.fromkeys(
            ref for ref in earlier if ref not in self._current and not _is_in_owners_namespace(owner, ref)
        )
        pending = sorted(ref for ref in self._current - objects if not _is_in_owners_namespace(owner, ref))
        return replace(
            asked, addresses=(*pending, *list(former)[:MOST_FORMER_ADDRESSES]), forged=self.has_forged_marks
        )

    @cached_property
    def _current(self) -> frozenset[Ref]:
        """The addresses that the owner asks for now."""
        token = self.desired.token
        anchors = [self._anchors_beside(token.account)] if token else []
        return frozenset((*self.desired.refs, *self.desired.kept_as_is, *anchors))

    @cached_property
    def _recorded(self) -> frozenset[Ref]:
        """The addresses that it asked for earlier, by the journal or its status."""
        anchors = filter(None, (token.anchor_ref for token in self.from_status.live_tokens))
        known = (*self.before.objects, *self._asked.addresses, *self.desired.formerly, *anchors)
        return frozenset(map(self._address, known))

    @cached_property
    def _has_a_past(self) -> bool:
        """Whether the owner, or an earlier one of its name, was there before the journal knew of it."""
        owner, since = self.owner, self._asked.since
        if owner is None or owner.created < since - _FIRST_RECONCILE_SECONDS:
            return True
        older = (ref for ref, seen in self.marked.items() if self.observed.created_at(seen) < since)
        return any(_is_in_owners_namespace(owner.ref, ref) or ref in self._current for ref in older)

    def _address(self, ref: Ref) -> Ref:
        return self._anchors_beside(ref) if self.is_anchor(ref) else ref

    def _anchors_beside(self, ref: Ref) -> Ref:
        """An anchor's name is random, so those in one namespace share an address."""
        return replace(ref, kind="Secret", name=self.anchor_prefix)
