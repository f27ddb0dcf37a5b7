"""Clusters that are read for real, and written only in memory."""

import base64
import time
import uuid
from itertools import count

import msgspec
from msgspec.structs import replace

from tokenherd.kube import decoding
from tokenherd.kube.client import Cluster
from tokenherd.kube.tokens.requests import Minted
from tokenherd.model.kinds import KINDS, RBAC_GROUP, SIGNING_KEYS, Kind, can_exist, lists_only_ours
from tokenherd.model.objects import Json, Snapshot
from tokenherd.model.refs import Ref
from tokenherd.model.secret_keys import Keys
from tokenherd.model.text.times import rfc3339
from tokenherd.reconciler.writer import merged

UNKNOWN = "(known once it is made)"


class InMemoryCluster:
    def __init__(self) -> None:
        self.objects: dict[Ref, Snapshot | None] = {}
        self.originals: dict[Ref, Snapshot | None] = {}  # Of what was written, in the order of writing.
        self._whole: set[tuple[str, str]] = set()
        self._versions = count(1)

    async def load(self, cluster: Cluster, kind: Kind) -> None:
        async for page, _ in cluster.pages(kind):
            self.objects.update((seen.ref, seen) for seen in page)
        if not lists_only_ours(cluster.name, kind):
            self._whole.add((cluster.name, kind.name))

    async def read(self, cluster: Cluster, ref: Ref) -> Snapshot | None:
        if ref.kind == SIGNING_KEYS.name:
            return None  # To confirm that a key is retired takes more than the right to read.
        if ref not in self.objects and (ref.cluster, ref.kind) not in self._whole and can_exist(ref):
            self.objects[ref] = await cluster.get(ref)
        return self.objects.get(ref)

    def amend_rbac(self, cluster: str, live: list[Json]) -> list[Json]:
        written = {
            ref for ref in self.originals if ref.cluster == cluster and KINDS[ref.kind].group == RBAC_GROUP
        }
        amended = {
            Ref(cluster, each["kind"], each["metadata"].get("namespace", ""), each["metadata"]["name"]): each
            for each in live
        }
        for ref in written:
            amended.pop(ref, None)
            if seen := self.objects[ref]:
                amended[ref] = {
                    "kind": ref.kind,
                    "metadata": {"name": ref.name, "namespace": ref.namespace},
                    **seen.fields,
                }
        return list(amended.values())

    async def create(self, ref: Ref, body: Json) -> Snapshot:
        defaults = {"type": "Opaque"} if ref.kind == "Secret" else {}
        return await self.patch(Snapshot(ref, f"(new {ref.key})", "", fields=defaults), body)

    async def patch(self, seen: Snapshot, body: Json, subresource: str = "") -> Snapshot:
        ref, kind = seen.ref, KINDS[seen.ref.kind]
        manifest = msgspec.json.encode(_without_nulls(merged(as_manifest(seen), body)))
        raw = msgspec.json.decode(manifest, type=decoding.RawObject)
        patched = decoding.to_snapshot(raw, ref.cluster, kind, kind.versions[0])
        result = replace(
            seen,
            version=f"in-memory-{next(self._versions)}",
            labels=patched.labels,
            annotations=patched.annotations,
            fields=patched.fields,
            owner_references=patched.owner_references,
            digest=patched.digest if "data" in body else seen.digest,
        )
        self._store(ref, result)
        return result

    async def delete(self, seen: Snapshot) -> Snapshot | None:
        self._store(seen.ref, None)
        return None

    async def token_in(self, secret: Snapshot) -> str | None:
        return UNKNOWN

    async def with_token(self, secret: Snapshot, keys: Keys, token: str) -> dict[str, str] | None:
        return dict.fromkeys(keys, base64.b64encode(token.encode()).decode())

    async def mint(
        self, account: Ref, account_uid: str, anchor: Snapshot, lifetime: int, audiences: tuple[str, ...]
    ) -> Minted:
        expires_at = rfc3339(time.time() + lifetime)
        return Minted(UNKNOWN, f"new-{uuid.uuid4().hex[:8]}", lifetime, expires_at, audiences)

    def _store(self, ref: Ref, seen: Snapshot | None) -> None:
        self.originals.setdefault(ref, self.objects.get(ref))
        self.objects[ref] = seen


def as_manifest(seen: Snapshot) -> Json:
    metadata = {
        "labels": seen.labels,
        "annotations": seen.annotations,
        "ownerReferences": list(seen.owner_references),
    }
    return {"metadata": {key: value for key, value in metadata.items() if value}, **seen.fields}


def _without_nulls(value: Json) -> Json:
    return {
        key: _without_nulls(item) if isinstance(item, dict) else item
        for key, item in value.items()
        if item is not None
    }
