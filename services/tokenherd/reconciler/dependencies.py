"""What a reconcile tells the watcher: which state it saw, and what the owner depends on."""

from msgspec.structs import replace

from tokenherd.model import digest
from tokenherd.model.journal import Entry, Memory
from tokenherd.model.kinds import signing_keys_of
from tokenherd.planning.source import Source
from tokenherd.planning.world import EVERY_NAMESPACE, World
from tokenherd.sources import indexed_owners


def with_digest(entry: Entry, world: World, sources: dict[str, Source]) -> Entry:
    """It counts the same objects as the watcher's `Index.digest`. With nothing left, there is no digest."""
    owner, memory = entry.owner, entry.memory
    assert owner
    indexed = {
        seen.ref
        for seen in map(world.peek, (owner, *world.marked))
        if seen and owner in indexed_owners(seen, world.installation, sources)
    }
    if not (indexed or entry.intents or entry.requeue_at) and memory == Memory():
        return entry
    dependencies = {*memory.needs, *(memory.objects - indexed), *world.states} - {EVERY_NAMESPACE}
    dependencies.update(
        signing_keys_of(token.account.cluster) for token in memory.tokens.values() if token.key_id
    )
    if owner.namespace:
        dependencies.add(owner.its_namespace)
    terms = 0
    for ref in indexed | dependencies:
        terms ^= world.states.get(ref) or digest.term_of(world.peek(ref))
    return replace(entry, digest=digest.as_text(terms), dependencies=frozenset(dependencies))
