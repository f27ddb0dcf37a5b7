"""One pure module for each API that can ask for accounts, grants and tokens."""

from collections.abc import Iterable

from tokenherd.model.errors import TokenherdError
from tokenherd.model.kinds import could_own
from tokenherd.model.marks import Installation
from tokenherd.model.objects import Endpoint, Snapshot
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.planning.desired import Source
from tokenherd.sources.addon import AddonSource
from tokenherd.sources.kubesphere import KubeSphereSource
from tokenherd.sources.managedtoken.desired import ManagedTokenSource
from tokenherd.sources.managedtokenset.desired import ManagedTokenSetSource
from tokenherd.sources.rbacdefinition import RBACDefinitionSource

MAX_INDEXED_OWNERS = 8

SOURCES: dict[str, Source] = {
    source.name: source
    for source in (ManagedTokenSource(), AddonSource(), RBACDefinitionSource(), KubeSphereSource())
}
# These have no switch of their own: each is on with the source that it is of no use without.
_COMPANIONS: dict[str, tuple[Source, ...]] = {ManagedTokenSource.name: (ManagedTokenSetSource(),)}


def enabled(names: Iterable[str]) -> dict[str, Source]:
    """The named sources, by the kind of their owners."""
    try:
        named = [each for name in names for each in (SOURCES[name], *_COMPANIONS.get(name, ()))]
    except KeyError as error:
        raise TokenherdError(f"unknown source {error}: choose from {', '.join(SOURCES)}") from None
    return {source.kind.name: source for source in named}


def installation_of(name: str, sources: dict[str, Source], external: Endpoint | None = None) -> Installation:
    return Installation(name, tuple(source.adoption for source in sources.values()), external)


def indexed_owners(seen: Snapshot, installation: Installation, sources: dict[str, Source]) -> tuple[Ref, ...]:
    """Those that a change of the object enqueues by its marks. Anyone can write marks, so they are limited.

    Further owners of a shared ServiceAccount have it as a dependency instead.
    """
    named = (ref for ref in owners_in(seen, installation, sources) if ref.kind in sources and could_own(ref))
    return tuple(sorted(named, key=lambda owner: (owner != seen.ref, owner))[:MAX_INDEXED_OWNERS])


def owners_in(seen: Snapshot, installation: Installation, sources: dict[str, Source]) -> frozenset[Ref]:
    """Those that the object's marks name, and the object itself if it is an owner."""
    source = sources.get(seen.ref.kind)
    is_owner = source and seen.ref.cluster == LOCAL and source.is_owner(seen)
    return installation.owners_of(seen) | ({seen.ref} if is_owner else set())
