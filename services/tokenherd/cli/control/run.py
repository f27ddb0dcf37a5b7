"""Giving an order to some ManagedTokens, waiting for tokenherd, and saying what happened."""

import sys
from dataclasses import dataclass

import anyio
import msgspec
import typer
from msgspec import Struct, field

from tokenherd.cli.control.actions import Order
from tokenherd.cli.control.other_tokens import other_tokens
from tokenherd.cli.control.reissue_risk import exposure_of
from tokenherd.cli.output import Styled, print_json, print_line, warn
from tokenherd.concurrency import for_each
from tokenherd.kube.auth.credentials import ConnectionConfig
from tokenherd.kube.client import Cluster
from tokenherd.kube.errors import ApiError
from tokenherd.kube.http.transport import Transport
from tokenherd.model.api.managedtoken import Status
from tokenherd.model.errors import TokenherdError
from tokenherd.model.kinds import MANAGED_TOKEN, can_exist
from tokenherd.model.marks import CLUSTER_LABEL
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.text.phrases import counted, some_of

POLL_SECONDS = 0.1
# Its own, so that a GitOps controller's apply leaves these fields alone.
FIELD_MANAGER = "tokenherd-cli"


@dataclass(frozen=True)
class Choice:
    namespace: str  # Empty for all.
    name: str | None
    selector: str
    confirmed: bool
    own_namespace: str | None


class _Result(Struct, kw_only=True, rename="camel"):
    namespace: str
    name: str
    done: bool = False
    message: str = ""
    token_id: str | None = field(default=None, name="tokenID")
    killed_token_ids: list[str] = field(default=[], name="killedTokenIDs")
    warnings: list[str] = []


def carry_out(access: ConnectionConfig, order: Order, choice: Choice, patience: float, as_json: bool) -> bool:
    owners = anyio.run(_choose, access, choice)
    if not choice.name:
        owners = _confirmed(order, owners, choice)
    results = anyio.run(_give, access, order, owners, choice, patience)
    if as_json:
        print_json(results)
    else:
        _print(results)
    return all(result.done for result in results)


def _print(results: list[_Result]) -> None:
    for result in results:
        print_line(
            Styled(f"{result.namespace}/{result.name}", "green" if result.done else "red"),
            f": {result.message}",
        )
        for warning in result.warnings:
            warn(warning)
    if any(result.killed_token_ids for result in results):
        print_line(
            "The API server may accept a killed token for 10 s more. Its open watches live on.", err=True
        )


async def _choose(access: ConnectionConfig, choice: Choice) -> list[Snapshot]:
    async with Transport(access) as transport:
        owners = await _read(Cluster(LOCAL, transport), choice)
    if not owners:
        named = f" named {choice.name}" if choice.name else ""
        labelled = f" with the labels {choice.selector}" if choice.selector else ""
        where = f"namespace {choice.namespace}" if choice.namespace else "any namespace"
        raise TokenherdError(
            f"there is no ManagedToken{named}{labelled} in {where}; `tokenherd status -A` lists them"
        )
    return owners


async def _read(cluster: Cluster, choice: Choice) -> list[Snapshot]:
    if choice.name:
        ref = Ref(LOCAL, MANAGED_TOKEN.name, choice.namespace, choice.name)
        return [found] if can_exist(ref) and (found := await cluster.get(ref)) else []
    return [
        owner
        async for page, _ in cluster.pages(MANAGED_TOKEN, choice.namespace, choice.selector)
        for owner in page
    ]


def _confirmed(order: Order, owners: list[Snapshot], choice: Choice) -> list[Snapshot]:
    chosen = []
    for owner in owners:
        if _is_tokenherds_own(owner, choice):
            why = f"tokenherd reaches a cluster with it. Name it to {order.verb} it."
            print_line(f"Skipping {owner.ref.short}: {why}", err=True)
        else:
            chosen.append(owner)
    if chosen and not choice.confirmed:
        names = some_of([owner.ref.short for owner in chosen], 10)
        question = f"{order.verb} {counted(len(chosen), 'ManagedToken')} ({names})"
        if not sys.stdin.isatty():
            raise TokenherdError(f"this would {question}: add --yes to go ahead")
        typer.confirm(f"This will {question}. Go ahead?", abort=True, err=True)
    return chosen


def _is_tokenherds_own(owner: Snapshot, choice: Choice) -> bool:
    spec = owner.fields["spec"]
    label, cluster = (
        (spec.get("secret", {}).get("labels") or {}).get(CLUSTER_LABEL),
        spec.get("cluster", LOCAL),
    )
    return bool(label == cluster != LOCAL and choice.own_namespace in (None, owner.ref.namespace))


async def _give(
    access: ConnectionConfig, order: Order, owners: list[Snapshot], choice: Choice, patience: float
) -> list[_Result]:
    results = {owner.ref: _Result(namespace=owner.ref.namespace, name=owner.ref.name) for owner in owners}
    before = {owner.ref: _status_of(owner) for owner in owners}
    waiting: dict[Ref, Snapshot] = {}

    async def send(owner: Snapshot) -> None:
        result = results[owner.ref]
        if objection := order.objection(owner, before[owner.ref]):
            result.message = objection
            return
        try:
            waiting[owner.ref] = await cluster.amend(owner, order.patch(), FIELD_MANAGER)
        except ApiError as error:
            if choice.name:
                raise
            result.message = str(error)

    async def look_for_exposure(owner: Snapshot) -> None:
        if results[owner.ref].token_id and order.verb in ("rotate", "revoke"):
            results[owner.ref].warnings = await exposure_of(transport, owner, _status_of(owner))

    async with Transport(access) as transport:
        cluster = Cluster(LOCAL, transport)
        await for_each(owners, send)
        deadline = anyio.current_time() + patience
        while waiting:
            latest = {owner.ref: owner for owner in await _read(cluster, choice)}
            for ref, sent in list(waiting.items()):
                now = latest.get(ref) or await cluster.get(ref)  # It may only have lost a label.
                status = _status_of(now) if now and now.uid == sent.uid else None
                done = (
                    status is not None
                    and status.observed_generation >= sent.generation
                    and order.is_done(status)
                )
                if done or status is None or anyio.current_time() >= deadline:
                    _conclude(results[ref], order, before[ref], status, done)
                    del waiting[ref]
            await anyio.sleep((POLL_SECONDS if choice.name else 5 * POLL_SECONDS) if waiting else 0)
        await for_each(owners, look_for_exposure)
        if order.verb in ("revoke", "disable") and (
            revoked := [each for each in owners if results[each.ref].done]
        ):
            for ref, warnings in (await other_tokens(cluster, revoked)).items():
                results[ref].warnings += warnings
    return list(results.values())


def _conclude(result: _Result, order: Order, before: Status, after: Status | None, done: bool) -> None:
    if after is None:
        result.message = "It was deleted meanwhile, which kills its tokens."
        return
    ready = after.ready
    trouble = f"It is not ready: {ready.reason}: {ready.message}" if ready and ready.status != "True" else ""
    survivors = [
        f"Token {token.id} still works. Deleting {anchor} kills it."
        for token in order.survivors(before, after)
        if (anchor := token.anchor_ref)
    ]
    if not done:
        why = trouble or (ready.message if ready and after != before else "Is tokenherd running?")
        result.message = " ".join(["Not done yet. The request stands.", why, *survivors])
        return
    result.done, result.token_id = not survivors, after.token_id
    result.killed_token_ids = [each for each in before.live_token_ids if each not in after.live_token_ids]
    killed, sentences = result.killed_token_ids, []
    if killed:
        sentences.append(f"Killed {counted(len(killed), 'token')}: {', '.join(killed)}.")
    elif order.verb in ("revoke", "disable") and not survivors:
        sentences.append("It had no live token.")
    if after.token_id:
        which = "The token is still" if after.token_id == before.token_id else "The new token is"
        sentences.append(
            f"{which} {after.token_id}{f', until {after.expires_at}' if after.expires_at else ''}."
        )
    if order.verb == "rotate" and before.token_id in after.live_token_ids:
        sentences.append(f"{before.token_id} works until its overlap ends.")
    result.message = " ".join(
        [*sentences, *survivors, trouble if order.leaves_a_token else "It is disabled."]
    ).strip()


def _status_of(owner: Snapshot) -> Status:
    return msgspec.convert(owner.fields.get("status") or {}, Status)
