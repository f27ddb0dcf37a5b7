"""The tokens that the cluster holds now, and which of them must be judged again."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from tokenherd.inventory.findings import Found, Location
from tokenherd.inventory.report import Token
from tokenherd.model.events.types import Owner

MAX_HELD = 20_000  # Copies in one namespace, since a tenant can make up any number.

Address = tuple[str, str, str]  # A kind, a namespace and a name.


@dataclass(eq=False)
class Copy:
    locations: list[Location]
    published: set[str] = field(default_factory=set)  # The ids of its events.
    gone: bool = False  # It is kept for one last judgement.


@dataclass(eq=False)
class HeldToken:
    found: Found
    copies: dict[Owner, Copy] = field(default_factory=dict)
    judged: Token | None = None
    due: float = 0  # When to judge it next.
    was_alive: bool = False

    def dependencies(self) -> Iterator[Address]:
        claims = self.found.claims
        return ((it.kind, it.namespace, it.name) for it in (claims.account, claims.bound_to) if it)


class HeldTokens:
    """It grows with the tokens, and keeps nothing of an object that holds none."""

    def __init__(self) -> None:
        self.tokens: dict[str, HeldToken] = {}  # By digest.
        self.skipped: set[Address] = set()  # Objects that were over a limit.
        self._holders: dict[Address, tuple[Owner, set[HeldToken]]] = {}
        self._dependants = defaultdict[Address, set[HeldToken]](set)
        self._in_namespace = Counter[str]()

    def see(self, owner: Owner, found: list[Found], *, skipped: bool = False) -> None:
        """What an object holds now. A deleted one holds nothing."""
        address = (owner.kind, owner.namespace, owner.name)
        self.changed(address)
        former, before = self._holders.pop(address, (owner, set()))
        self._in_namespace[owner.namespace] -= len(before)
        room = MAX_HELD - self._in_namespace[owner.namespace]
        now = {self._add(owner, each) for each in found[:room]}
        for held in before - now if former == owner else before:
            self._remove(former, held)
        if now:
            self._holders[address] = (owner, now)
        self._in_namespace[owner.namespace] += len(now)
        if not self._in_namespace[owner.namespace]:
            del self._in_namespace[owner.namespace]
        (self.skipped.add if skipped or len(found) > room else self.skipped.discard)(address)

    def known(self, kind: str) -> set[Address]:
        return {address for address in (*self._holders, *self.skipped) if address[0] == kind}

    def holder_uids(self) -> set[str]:
        return {owner.uid for owner, _ in self._holders.values()}

    def changed(self, address: Address) -> None:
        for held in self._dependants.get(address, ()):
            held.due = 0

    def all_changed(self) -> None:
        for held in self.tokens.values():
            held.due = 0

    def forget(self, held: HeldToken, owner: Owner) -> None:
        del held.copies[owner]
        if not held.copies:
            del self.tokens[held.found.digest]
            for address in held.dependencies():
                self._dependants[address].remove(held)
                if not self._dependants[address]:
                    del self._dependants[address]

    def _add(self, owner: Owner, found: Found) -> HeldToken:
        held = self.tokens.setdefault(found.digest, HeldToken(found))
        for address in held.dependencies():
            self._dependants[address].add(held)
        if owner not in held.copies:
            held.copies[owner], held.due = Copy([]), 0
        held.copies[owner].locations, held.copies[owner].gone = found.locations, False
        return held

    def _remove(self, owner: Owner, held: HeldToken) -> None:
        # Kubernetes deletes a legacy token's Secret along with its account, and that death must be told.
        if held.found.claims.legacy and (owner.kind, owner.namespace, owner.name) in held.dependencies():
            held.copies[owner].gone, held.due = True, 0
        else:
            self.forget(held, owner)
