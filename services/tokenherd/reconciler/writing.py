"""Making the write that a step asks for."""

import time
from collections.abc import Awaitable, Callable
from typing import assert_never

from tokenherd.kube.cluster import Cluster
from tokenherd.kube.errors import ApiError
from tokenherd.kube.minting import mint
from tokenherd.model import stored
from tokenherd.model.marks import PLAN
from tokenherd.model.refs import Ref
from tokenherd.model.snapshot import Json, Snapshot
from tokenherd.model.tokens import TokenRecord, delivery_in
from tokenherd.planning.anchors import with_record
from tokenherd.planning.layout import secret_body
from tokenherd.planning.steps import Delete, Issue, Report, Rewrite, Step, Write
from tokenherd.planning.world import World


class Writer:
    """Stamps each write with the plan's id, and leaves each result in the world."""

    def __init__(self, cluster: Cluster, world: World, plan_id: str, hold: Callable[[], Awaitable[None]]):
        self._cluster, self._world, self._plan_id, self._hold = cluster, world, plan_id, hold

    async def apply(self, step: Step) -> Snapshot | None:
        match step:
            case Write():
                return await self._write(step.ref, step.seen, step.body)
            case Delete():
                await self._hold()
                self._world.wrote(step.ref, await self._cluster.delete(step.seen))
                return None
            case Issue():
                return await self._issue(step)
            case Rewrite():
                return await self._rewrite(step)
            case Report():
                await self._hold()
                owner = await self._cluster.patch(step.seen, {"status": step.status}, "/status")
                self._world.saw_live(step.ref, owner)
                return owner
        assert_never(step)

    async def _write(self, ref: Ref, seen: Snapshot | None, *parts: Json) -> Snapshot:
        body = _merged(*parts, {"metadata": {"annotations": {PLAN: self._plan_id}}})
        await self._hold()
        result = await (self._cluster.patch(seen, body) if seen else self._cluster.create(ref, body))
        self._world.wrote(ref, result)
        return result

    async def _issue(self, step: Issue) -> Snapshot:
        wanted = step.token
        anchor = await self._write(step.anchor, None, {"metadata": step.anchor_metadata, "immutable": True})
        asked_at = int(time.time())
        await self._hold()
        minted = await mint(
            self._cluster, wanted.account, step.account_uid, anchor, wanted.lifetime, wanted.audiences
        )
        record = TokenRecord(
            v=stored.FORMAT,
            id=minted.id,
            anchor=anchor.ref.name,
            anchor_uid=anchor.uid,
            account=wanted.account,
            account_uid=step.account_uid,
            owner_uid=step.owner_uid,
            issued_at=asked_at,
            granted=minted.granted,
            expires_at=minted.expires_at,
            lifetime=wanted.lifetime,
            audiences=wanted.audiences,
            repairs=step.repairs,
        )
        await self._write(anchor.ref, anchor, {"metadata": with_record(step.anchor_metadata, record)})
        body = secret_body(wanted.layout, minted.token, record, minted.audiences, step.previous)
        return await self._write(step.ref, step.seen, {"metadata": step.metadata}, body)

    async def _rewrite(self, step: Rewrite) -> Snapshot:
        token, delivery = await self._cluster.token_in(step.seen), delivery_in(step.seen)
        if token is None or delivery is None:
            raise ApiError(409, "Conflict", f"{step.ref} changed while it was being rewritten")
        body = secret_body(step.token.layout, token, delivery.token, delivery.audiences, delivery.previous)
        return await self._write(step.ref, step.seen, body)


def _merged(*parts: Json) -> Json:
    merged: Json = {}
    for part in parts:
        for key, value in part.items():
            both_maps = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = _merged(merged[key], value) if both_maps else value
    return merged
