"""The digest of all that an owner depends on. The watcher and a worker each compute it from what they saw.

It is the XOR of one term for each object. If the two agree, the worker has already seen what the watcher has,
as after its own writes. If they differ by mistake, that costs one reconcile.
"""

import hashlib
from collections.abc import Iterable
from functools import cache, reduce
from importlib import metadata
from operator import xor

from tokenherd.model.kinds import CLUSTER_ROLE, KINDS, NAMESPACE, SIGNING_KEYS, lists_only_ours
from tokenherd.model.marks import MANAGED_BY, MARKS, PRIVILEGED
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import Ref


def term(ref: Ref, version: str) -> int:
    """The empty version is that of something that does not exist."""
    if not version:
        return 0
    return int.from_bytes(hashlib.blake2b(f"{ref.key}@{version}".encode(), digest_size=7).digest())


def term_of(seen: Snapshot | None) -> int:
    if seen is None or not _is_watched(seen):
        return 0
    if seen.ref.kind == NAMESPACE.name:
        # Other edits of a namespace bear on no owner in it. A selector is a dependency of its own.
        return term(seen.ref, f"{seen.uid} {seen.terminating} {seen.labels.get(PRIVILEGED)}")
    if seen.ref.kind == CLUSTER_ROLE.name and MARKS not in seen.annotations:
        return term(seen.ref, seen.uid)  # An owner asks only whether it exists.
    if seen.ref.kind == SIGNING_KEYS.name:
        return term(seen.ref, str(seen.fields.get("keys")))
    return term(seen.ref, f"{seen.uid} {seen.version}")


def of(terms: Iterable[int]) -> str:
    return f"{reduce(xor, terms, _release_term()):x}"


@cache
def _release_term() -> int:
    """So that a new release reconciles every owner once."""
    return term(Ref("", "", "", "tokenherd"), metadata.version("tokenherd"))


def _is_watched(seen: Snapshot) -> bool:
    cluster, kind = seen.ref.cluster, KINDS[seen.ref.kind]
    return not lists_only_ours(cluster, kind) or seen.labels.get(MANAGED_BY) == "tokenherd"
