"""What the cache holds: the sequence of each entry, and a hash of its body. Tombstones are left out.

An owner has about five entries, so each is kept as only two integers.
"""

from collections import defaultdict
from collections.abc import Iterator

from tokenherd.bus import cache

_HASHES = 2**60  # Below this, an integer takes 32 bytes and not 48.

Key = tuple[str, int]  # An entry's cluster, and the hash of its subject.


def key_of(subject: str) -> Key:
    return cache.cluster_of(subject), hash(subject) % _HASHES


class CacheContents:
    def __init__(self) -> None:
        self._by_cluster: defaultdict[str, dict[int, int]] = defaultdict(dict)

    def add(self, key: Key, sequence: int, body: bytes) -> None:
        cluster, subject = key
        self._by_cluster[cluster][subject] = sequence * _HASHES + hash(body) % _HASHES

    def discard(self, key: Key) -> None:
        cluster, subject = key
        self._by_cluster.get(cluster, {}).pop(subject, None)

    def sequence(self, key: Key) -> int:
        """0 if there is no entry."""
        return self._get(key) // _HASHES

    def has(self, key: Key, body: bytes) -> bool:
        packed = self._get(key)
        return packed > 0 and packed % _HASHES == hash(body) % _HASHES

    def sequences(self) -> Iterator[tuple[Key, int]]:
        for cluster, entries in self._by_cluster.items():
            for subject, packed in entries.items():
                yield (cluster, subject), packed // _HASHES

    def _get(self, key: Key) -> int:
        cluster, subject = key
        return self._by_cluster.get(cluster, {}).get(subject, 0)
