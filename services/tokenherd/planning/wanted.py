"""What a source asks for, and what it is told back. Everything between the two is shared."""

from typing import Protocol

from msgspec import Struct

from tokenherd.model.endpoint import Endpoint
from tokenherd.model.events import Grant
from tokenherd.model.kinds import Kind
from tokenherd.model.reasons import Problem
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.snapshot import Json, Snapshot
from tokenherd.model.tokens import TokenRecord
from tokenherd.planning.world import World


class Account(Struct, frozen=True):
    ref: Ref
    create: bool = True
    pull_secrets: tuple[str, ...] = ()


class Rbac(Struct, frozen=True):
    """A Role or a binding, with its fields as the API server would store them."""

    ref: Ref
    fields: Json
    own_role: Ref | None = None  # For a binding to a Role that the same owner asks for.


class Layout(Struct, frozen=True):
    """All that shapes a Secret's keys, but for the token."""

    account: Ref
    endpoint: Endpoint
    mount_path: str | None = None


class Token(Struct, frozen=True):
    secret: Ref
    layout: Layout
    lifetime: int
    audiences: tuple[str, ...] = ()
    overlap: float | None = None
    grants: dict[Ref, Grant] = {}  # By the binding that gives each.

    @property
    def account(self) -> Ref:
        return self.layout.account


class Wanted(Struct, frozen=True):
    cluster: str = LOCAL
    accounts: tuple[Account, ...] = ()
    rbac: tuple[Rbac, ...] = ()
    token: Token | None = None


class Recalled(Struct, frozen=True):
    """What the owner's status says of the last pass. It stands in when the journal was lost."""

    account_uids: dict[Ref, str] = {}
    token_id: str | None = None


class Outcome(Struct, frozen=True):
    wanted: Wanted | None  # None if the owner could not be understood.
    account_uids: dict[Ref, str]
    token: TokenRecord | None  # The one last delivered, if it is alive.
    problems: tuple[Problem, ...]
    notes: tuple[str, ...]  # Worth saying, but no obstacle.
    now: float


class InvalidOwner(Exception):
    """The owner cannot be understood, so what it has is left exactly as it is."""


class Source(Protocol):
    """One API that can ask for things. A module with these names is one."""

    NAME: str
    KIND: Kind

    def wanted(self, owner: Snapshot, world: World) -> Wanted: ...

    def accounts(self, owner: Snapshot) -> frozenset[Ref]:
        """The accounts that the owner names. None of them may be deleted."""

    def recalled(self, owner: Snapshot) -> Recalled: ...

    def status(self, owner: Snapshot, outcome: Outcome) -> Json | None:
        """A merge patch of the owner's status, or None if it is right already."""
