"""Decodes the API server's JSON, and turns objects into snapshots, which hold no Secret data."""

import re
from datetime import datetime
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct

from tokenherd.kube.errors import Unreachable
from tokenherd.kube.managed_fields import field_managers
from tokenherd.model.kinds import (
    ACCOUNT,
    AUTHOR,
    FIELD_MANAGERS,
    KINDS,
    MANAGED_TOKEN,
    PUSH_SECRET,
    SECRET,
    Kind,
)
from tokenherd.model.marks import LAST_APPLIED, MARKS, PLAN, RESTARTED_FOR, Marks
from tokenherd.model.objects import Json, Snapshot
from tokenherd.model.refs import Ref
from tokenherd.model.text import versioned_json
from tokenherd.model.tokens import DELIVERY, LEGACY_TYPE, TOKEN, Delivery, delivered_digest, digest_of

T = TypeVar("T")

NO_OBJECT = "the API server, or a proxy before it, gave an answer that is no object"
MAX_DEPTH = 100
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]|\\.)*+"|([\[{])|([\]}])')
# Only known annotations are kept. Any other may hold a Secret's data, as kubectl's last-applied one does.
_KEPT = {name: frozenset({MARKS, PLAN, TOKEN, DELIVERY, *kind.annotations}) for name, kind in KINDS.items()}


class Metadata(Struct, rename="camel"):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    owner_references: tuple[Json, ...] | None = None
    managed_fields: msgspec.Raw = msgspec.Raw()
    next_page: str = msgspec.field(default="", name="continue")


class RawObject(Struct):
    """Every field that some kind's planner reads, as the API spells it. The decoder skips the rest."""

    metadata: Metadata
    data: dict[str, str | None] | None = None
    type: Any = None
    immutable: Any = None
    imagePullSecrets: Any = None
    automountServiceAccountToken: Any = None
    rbacBindings: Any = None
    secrets: Any = None
    rules: Any = None
    roleRef: Any = None
    subjects: Any = None
    spec: msgspec.Raw = msgspec.Raw()
    status: msgspec.Raw = msgspec.Raw()

    def __repr__(self) -> str:
        return f"RawObject({self.metadata.name!r})"


class Page(Struct, Generic[T]):
    metadata: Metadata
    items: list[T] | None = None


class RawEvent(Struct):
    type: str
    object: msgspec.Raw


def decode(answer: bytes | msgspec.Raw, into: type[T]) -> T:
    try:
        try:
            return msgspec.json.decode(answer, type=into)
        except RecursionError:
            return msgspec.json.decode(without_deep_nesting(bytes(answer)), type=into)
    except ValueError:
        raise Unreachable(NO_OBJECT) from None


def without_deep_nesting(answer: bytes) -> bytes:
    """Empties what is nested deeper than any real object is.

    Anyone can write managedFields that are 9,000 levels deep, and the decoder cannot even skip those.
    """
    kept, depth, start = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(answer):
        if token[1]:
            if (depth := depth + 1) == MAX_DEPTH:
                kept.append(answer[start : token.end()])
        elif token[2] and (depth := depth - 1) == MAX_DEPTH - 1:
            start = token.start()
    return b"".join((*kept, answer[start:]))


def to_snapshot(raw: RawObject, cluster: str, kind: Kind, version: str) -> Snapshot:
    meta = raw.metadata
    written = meta.annotations or {}
    delivery = versioned_json.load(written.get(DELIVERY), Delivery) if kind is SECRET else None
    kept = _KEPT[kind.name].union(delivery.annotations) - {LAST_APPLIED} if delivery else _KEPT[kind.name]
    if (kind is ACCOUNT or kind is MANAGED_TOKEN) and '"annotations"' in written.get(MARKS, ""):
        marks = versioned_json.load(written[MARKS], Marks)
        kept = kept.union(*(marks.annotations.values() if marks else ())) - {LAST_APPLIED}
    annotations = {key: text for key, text in written.items() if key in kept}
    if kind is PUSH_SECRET:
        annotations |= {key: text for key, text in written.items() if key.startswith(RESTARTED_FOR)}
    fields = {name: value for name in kind.fields if (value := _plain(getattr(raw, name))) is not None}
    if AUTHOR in kind.annotations:
        fields[FIELD_MANAGERS] = field_managers(meta.managed_fields)
    return Snapshot(
        ref=Ref(cluster, kind.name, meta.namespace, meta.name),
        uid=meta.uid,
        version=meta.resource_version,
        created=meta.creation_timestamp.timestamp() if meta.creation_timestamp else 0,
        generation=meta.generation,
        terminating=meta.deletion_timestamp is not None,
        deleted_at=meta.deletion_timestamp.timestamp() if meta.deletion_timestamp else 0,
        api_version=kind.api_version(version) if kind.custom else "",
        labels=meta.labels or {},
        annotations=annotations,
        fields=fields,
        digest=_digest(raw, delivery) if kind is SECRET else "",
        owner_references=meta.owner_references or (),
    )


def _digest(raw: RawObject, delivery: Delivery | None) -> str:
    data = raw.data or {}
    if raw.type == LEGACY_TYPE:
        return digest_of(data, ["token"]) if data.get("token") else ""
    return delivered_digest(data, delivery) if delivery else ""


def _plain(value: Any) -> Any:
    if isinstance(value, msgspec.Raw):
        return msgspec.json.decode(value) if len(value) else None
    return value
