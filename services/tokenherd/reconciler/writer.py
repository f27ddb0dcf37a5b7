"""Making the write that a step asks for."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from typing import Protocol, assert_never

from tokenherd.kube.errors import ApiError
from tokenherd.kube.tokens.requests import Minted
from tokenherd.model.marks import PLAN
from tokenherd.model.objects import Json, Snapshot
from tokenherd.model.refs import Ref
from tokenherd.model.secret_keys import Keys
from tokenherd.model.text import versioned_json
from tokenherd.model.tokens import TokenRecord, delivery_in, legacy_id
from tokenherd.planning.observed import ObservedState
from tokenherd.planning.steps import Delete, Issue, Report, Rewrite, Step, Write
from tokenherd.planning.tokens.anchors import with_record
from tokenherd.planning.tokens.renewal import lifetime_to_ask
from tokenherd.planning.tokens.secret import secret_body


class Writable(Protocol):
    """A cluster, real or in memory."""

    async def create(self, ref: Ref, body: Json) -> Snapshot: ...
    async def patch(self, seen: Snapshot, body: Json, subresource: str = "") -> Snapshot: ...
    async def delete(self, seen: Snapshot) -> Snapshot | None: ...
    async def token_in(self, secret: Snapshot) -> str | None: ...
    async def with_token(self, secret: Snapshot, keys: Keys, token: str) -> dict[str, str] | None: ...
    async def mint(
        self, account: Ref, account_uid: str, anchor: Snapshot, lifetime: int, audiences: tuple[str, ...]
    ) -> Minted: ...


class Writer:
    """Annotates each write with the plan's id, and puts each result in the observed state."""

    def __init__(
        self,
        at: Callable[[str], AbstractContextManager[Writable]],
        observed: ObservedState,
        plan_id: str,
        renew: Callable[[], Awaitable[None]],
    ) -> None:
        self._at, self._observed, self._plan_id, self._renew_lease = at, observed, plan_id, renew

    async def apply(self, step: Step) -> Snapshot | None:
        match step:
            case Write():
                return await self._write(step.ref, step.seen, step.body)
            case Delete():
                await self._renew_lease()
                with self._at(step.ref.cluster) as cluster:
                    self._observed.wrote(step.ref, await cluster.delete(step.seen))
                return None
            case Issue():
                return await self._issue(step)
            case Rewrite():
                return await self._rewrite(step)
            case Report():
                await self._renew_lease()
                with self._at(step.ref.cluster) as cluster:
                    owner = await cluster.patch(step.seen, {"status": step.status}, "/status")
                self._observed.saw_live(step.ref, owner)
                return owner
        assert_never(step)

    async def _write(self, ref: Ref, seen: Snapshot | None, *parts: Json) -> Snapshot:
        body = merged(*parts, {"metadata": {"annotations": {PLAN: self._plan_id}}})
        await self._renew_lease()
        with self._at(ref.cluster) as cluster:
            result = await (cluster.patch(seen, body) if seen else cluster.create(ref, body))
        self._observed.wrote(ref, result)
        return result

    async def _issue(self, step: Issue) -> Snapshot:
        if step.legacy:
            minted = Minted(await self._token_in(step.legacy), legacy_id(step.legacy), 0, "", ())
            record = _record(step, minted, step.legacy)
        else:
            minted, record = await self._mint(step)
        adopted = await self._adopted_keys(step, minted.token)
        body = secret_body(
            step.token.template, step.seen, minted.token, record, minted.audiences, step.previous, adopted
        )
        return await self._write(step.ref, step.seen, {"metadata": step.metadata}, body)

    async def _mint(self, step: Issue) -> tuple[Minted, TokenRecord]:
        desired, lifetime = step.token, lifetime_to_ask(step.token, step.now)
        anchor = await self._write(step.anchor, None, {"metadata": step.anchor_metadata, "immutable": True})
        await self._renew_lease()
        with self._at(desired.account.cluster) as cluster:
            minted = await cluster.mint(
                desired.account, step.account_uid, anchor, lifetime, desired.audiences
            )
        record = _record(step, minted, anchor)
        await self._write(anchor.ref, anchor, {"metadata": with_record(step.anchor_metadata, record)})
        return minted, record

    async def _rewrite(self, step: Rewrite) -> Snapshot:
        token, delivery = await self._token_in(step.seen), delivery_in(step.seen)
        assert delivery
        adopted = await self._adopted_keys(step, token)
        body = secret_body(
            step.token.template,
            step.seen,
            token,
            delivery.token,
            delivery.audiences,
            delivery.previous,
            adopted,
        )
        return await self._write(step.ref, step.seen, body)

    async def _adopted_keys(self, step: Issue | Rewrite, token: str) -> dict[str, str] | None:
        if not (step.token.template.adopt and step.seen):
            return None
        with self._at(step.ref.cluster) as cluster:
            keys = await cluster.with_token(step.seen, step.token.template.keys, token)
        if keys is None:
            raise _changed(step.seen)
        return keys

    async def _token_in(self, secret: Snapshot) -> str:
        with self._at(secret.ref.cluster) as cluster:
            token = await cluster.token_in(secret)
        if token is None:
            raise _changed(secret)
        return token


def _changed(secret: Snapshot) -> ApiError:
    return ApiError(409, "Conflict", f"{secret.ref} changed while it was being read")


def _record(step: Issue, minted: Minted, anchor: Snapshot) -> TokenRecord:
    return TokenRecord(
        v=versioned_json.FORMAT,
        id=minted.id,
        anchor=anchor.ref.name,
        anchor_uid=anchor.uid,
        account=step.token.account,
        account_uid=step.account_uid,
        owner_uid=step.owner_uid,
        issued_at=int(step.now),
        granted=minted.granted,
        expires_at=minted.expires_at,
        lifetime=step.token.lifetime,
        audiences=step.token.audiences,
        repairs=step.repairs,
        legacy=step.legacy is not None,
        key_id=minted.key_id,
        requests=step.requests,
        by_server=True,
    )


def merged(*parts: Json) -> Json:
    result: Json = {}
    for part in parts:
        for key, value in part.items():
            both_maps = key in result and isinstance(value, dict) and isinstance(result[key], dict)
            result[key] = merged(result[key], value) if both_maps else value
    return result
