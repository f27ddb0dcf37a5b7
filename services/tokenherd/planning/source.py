"""What an API must say for itself. Everything else is shared."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from tokenherd.model.kinds import Kind
from tokenherd.model.marks import Claim
from tokenherd.model.rbacdefinition import Selector
from tokenherd.model.reasons import Problem, Reason
from tokenherd.model.refs import Ref
from tokenherd.model.snapshot import Json, Snapshot
from tokenherd.planning import selectors
from tokenherd.planning.questions import WhyUnguarded
from tokenherd.planning.standing import Standing
from tokenherd.planning.wanted import Outcome, Recalled, Wanted
from tokenherd.planning.world import EVERY_NAMESPACE, World


class InvalidOwner(Exception):
    """The owner cannot be understood, so what it has is left exactly as it is."""


class Surroundings:
    """What a source may look at. Its owner is woken when any of that changes."""

    def __init__(self, world: World, held: Mapping[Ref, Snapshot]) -> None:
        self._world = world
        self.held = held  # What bears the owner's marks now.
        self.installation = world.installation.name
        self.endpoint_of = world.endpoint_of
        self.used: set[Ref] = set()
        self.unguarded: Problem | None = None

    def get(self, ref: Ref) -> Snapshot | None:
        self.used.add(ref)
        return self._world.get(ref)

    def is_guarded(self, owner: Snapshot) -> bool:
        """Whether something new may be taken from the owner. If not, it is told why."""
        self._world.confirm(owner.ref)
        why = self._world.ask(WhyUnguarded(owner.ref.kind, owner.version))
        if why:
            message = f"Nothing new or changed is accepted without the guard: {why}"
            self.unguarded = Problem(Reason.GUARD_MISSING, owner.ref.key, message)
        return why == ""

    def namespaces_matching(self, selector: Selector) -> list[str]:
        """Those that are not being deleted."""
        self.used.add(EVERY_NAMESPACE)
        matching, dependency = (
            selectors.matching(selector, self._world.namespaces()),
            selectors.as_dependency(selector),
        )
        self._world.states[dependency] = selectors.term(dependency, matching)
        return [seen.ref.name for seen in matching]


class Source(ABC):
    name: ClassVar[str]
    kind: ClassVar[Kind]
    reaches_out: ClassVar[bool] = False  # Whether an owner can have objects outside its own namespace.
    # An annotation in which the API lists an account's declared pull secrets.
    pull_secrets_annotation: ClassVar[str | None] = None

    @abstractmethod
    def wanted(self, owner: Snapshot, around: Surroundings) -> Wanted | None:
        """None leaves everything as it is."""

    def is_owner(self, seen: Snapshot) -> bool:
        """For an object of this source's kind."""
        return True

    def claim(self, seen: Snapshot) -> Claim | None:
        """Whose an object is, by the marks of the controller that tokenherd stands in for."""
        return None

    def accounts(self, owner: Snapshot) -> frozenset[Ref]:
        """The accounts that the owner names. None of them may be deleted."""
        return frozenset()

    def where_named(self, account: Ref) -> str | None:
        """The namespace of the owners that could name the account: empty for any, None if none could."""
        return None

    def recalled(self, owner: Snapshot) -> Recalled:
        return Recalled()

    def status(self, owner: Snapshot, outcome: Outcome) -> Json | None:
        """A merge patch of the owner's status, or None if it is right already."""
        return None

    def is_active(self, seen: Snapshot) -> bool:
        """Whether it asks for anything now, and so is worth a line in an overview."""
        return self.is_owner(seen)

    def standing(self, owner: Snapshot, now: float) -> Standing | None:
        """From its status. None if the API has none."""
        return None
