"""How tokenherd recognises what it made.

Marks name the object that carries them, so a copy is not ours, while a restored backup is.
"""

from collections.abc import Callable

from msgspec import Struct

from tokenherd.model.kinds import can_exist
from tokenherd.model.objects import Endpoint, Snapshot
from tokenherd.model.refs import LOCAL, Ref, is_dns_label
from tokenherd.model.text import versioned_json
from tokenherd.model.text.names import fingerprint

PREFIX = "tokenherd.io/"
MANAGED_BY = "app.kubernetes.io/managed-by"
MANAGED_SELECTOR = f"{MANAGED_BY}=tokenherd"
SEAL = PREFIX + "seal"  # A label that proves an object ours after its annotations were wiped.
CLUSTER_LABEL = PREFIX + "cluster"  # On a Secret in tokenherd's own namespace: it registers that cluster.
PRIVILEGED = PREFIX + "privileged"  # On a namespace: its owners may reach outside it.
ANCHOR_PREFIX = "tokenherd-anchor-"
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
# Before the address in an adopted Secret's marks. A release that cannot adopt then takes them for a copy's,
# so after a rollback it neither rewrites nor deletes that Secret.
ADOPTED = "adopted:"
MARKS = PREFIX + "marks"
RESTARTED_FOR = PREFIX + "token-"  # With a hash of the owner: the token that a workload was rolled for.
PLAN = PREFIX + "plan"  # Which plan wrote the object last: this is read after a crash.


class Marks(Struct, frozen=True, omit_defaults=True, rename="camel"):
    v: int
    installation: str
    object: str
    owners: tuple[str, ...]
    pull_secrets: dict[str, tuple[str, ...]] = {}  # By owner: those that tokenherd added.
    automount: dict[str, bool] = {}  # By owner.
    # By owner: the keys that it keeps on an account or a child, each with a hash of its value.
    labels: dict[str, dict[str, str]] = {}
    annotations: dict[str, dict[str, str]] = {}
    outlives: tuple[str, ...] = ()  # The owners, present or gone, whose deletion leaves it in place.
    adopters: tuple[str, ...] = ()  # Of an account: the owners that adopted a Secret, and never delete it.
    template: str = ""  # On a set's child: a hash of what the set asked for.
    disabled: bool = False  # On a set's child: it was the set that disabled it.

    @property
    def adopted(self) -> bool:
        """It is a Secret that someone else made, and so is never deleted."""
        return self.object.startswith(ADOPTED)

    def are_of(self, ref: Ref) -> bool:
        return self.object.removeprefix(ADOPTED) == ref.key


class Adoption(Struct, frozen=True):
    """What the marks of a controller that tokenherd stands in for say of an object."""

    owner: Ref
    pull_secrets: tuple[str, ...] = ()


class Installation(Struct, frozen=True):
    name: str
    claims: tuple[Callable[[Snapshot], Adoption | None], ...] = ()  # Of the sources that are on.
    external: Endpoint | None = None  # The local cluster, as outsiders reach it. With no CA, it has ours.

    def labels(self, ref: Ref) -> dict[str, str]:
        return {MANAGED_BY: "tokenherd", SEAL: fingerprint(self.name, ref.key)}

    def mark(self, ref: Ref, *owners: Ref) -> Marks:
        return Marks(versioned_json.FORMAT, self.name, ref.key, tuple(sorted(owner.key for owner in owners)))

    def marks_on(self, seen: Snapshot) -> Marks | None:
        if MARKS not in seen.annotations:
            return self._inherited(seen)
        marks = versioned_json.load(seen.annotations[MARKS], Marks)
        return marks if marks and marks.installation == self.name and marks.are_of(seen.ref) else None

    def owners_of(self, seen: Snapshot) -> frozenset[Ref]:
        marks = self.marks_on(seen)
        named = map(Ref.from_key, marks.owners if marks else ())
        return frozenset(ref for ref in named if ref and ref.cluster == LOCAL and can_exist(ref))

    def has_adopted(self, seen: Snapshot) -> bool:
        marks = self.marks_on(seen)
        return marks is not None and marks.adopted

    def other_on(self, seen: Snapshot) -> str:
        """The name of the other installation that made the object, if one did."""
        marks = versioned_json.load(seen.annotations.get(MARKS, ""), Marks)
        name = marks.installation if marks and marks.are_of(seen.ref) else ""
        return name if name != self.name and is_dns_label(name) else ""

    def lost_its_marks(self, seen: Snapshot) -> bool:
        """Ours by its seal, with marks that were wiped or spoilt. Those of a later format are neither."""
        sealed = seen.labels.get(SEAL) == self.labels(seen.ref)[SEAL]
        return sealed and not self.marks_on(seen) and not versioned_json.is_later(seen.annotations.get(MARKS))

    def _inherited(self, seen: Snapshot) -> Marks | None:
        claims = (claim_on(seen) for claim_on in self.claims if seen.ref.cluster == LOCAL)
        claim = next(filter(None, claims), None)
        if claim is None:
            return None
        key = claim.owner.key
        pull_secrets = {key: claim.pull_secrets} if claim.pull_secrets else {}
        return Marks(versioned_json.FORMAT, self.name, seen.ref.key, (key,), pull_secrets)
