"""One pure module for each API that can ask for accounts, grants and tokens."""

from collections.abc import Iterable

from tokenherd.model.errors import TokenherdError
from tokenherd.model.marks import Installation
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.snapshot import Snapshot
from tokenherd.planning.source import Source
from tokenherd.sources.addon import AddonSource
from tokenherd.sources.kubesphere import KubeSphereSource
from tokenherd.sources.managedtoken import ManagedTokenSource
from tokenherd.sources.rbacdefinition import RBACDefinitionSource

SOURCES: dict[str, Source] = {
    source.name: source
    for source in (ManagedTokenSource(), AddonSource(), RBACDefinitionSource(), KubeSphereSource())
}


def enabled(names: Iterable[str]) -> dict[str, Source]:
    """The named sources, by the kind of their owners."""
    try:
        return {SOURCES[name].kind.name: SOURCES[name] for name in names}
    except KeyError as error:
        raise TokenherdError(f"unknown source {error}: choose from {', '.join(SOURCES)}") from None


def installation_of(name: str, sources: dict[str, Source]) -> Installation:
    return Installation(name, tuple(source.claim for source in sources.values()))


def owners_in(seen: Snapshot, installation: Installation, sources: dict[str, Source]) -> frozenset[Ref]:
    """Those that the object's marks name, and the object itself if it is an owner."""
    source = sources.get(seen.ref.kind)
    is_owner = source and seen.ref.cluster == LOCAL and source.is_owner(seen)
    return installation.owners_of(seen) | ({seen.ref} if is_owner else set())
