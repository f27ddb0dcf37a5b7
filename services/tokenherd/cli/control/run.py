"""Patches the chosen ManagedTokens, waits for tokenherd, and prints what happened."""

import anyio
from msgspec import Struct, field

from tokenherd.cli.control.actions import Action
from tokenherd.cli.control.warnings import reissue_risks, remaining_tokens
from tokenherd.cli.options import Format
from tokenherd.cli.output import Styled, confirm, print_data, print_line, print_name, warn
from tokenherd.concurrency import for_each
from tokenherd.kube.auth.credentials import ConnectionConfig
from tokenherd.kube.client import Cluster
from tokenherd.kube.errors import ApiError
from tokenherd.kube.http.transport import Transport
from tokenherd.kube.objects import status_of
from tokenherd.manifests.registration import is_own_credential
from tokenherd.model.api.managedtoken import Status
from tokenherd.model.errors import TokenherdError
from tokenherd.model.kinds import MANAGED_TOKEN, can_exist
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.text.phrases import counted, some_of

POLL_SECONDS = 0.1
# A field manager of its own, so that a GitOps controller's apply leaves these fields alone.
FIELD_MANAGER = "tokenherd-cli"


class Targets(Struct, frozen=True):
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


def run_action(
    config: ConnectionConfig, action: Action, targets: Targets, timeout: float, output: Format
) -> bool:
    owners = anyio.run(_find, config, targets)
    if not targets.name:
        owners = _confirm(action, owners, targets)
    results = anyio.run(_apply, config, action, owners, targets, timeout)
    if output.is_data:
        print_data(results, output)
    elif output is Format.NAME:
        _print_names(results)
    else:
        _print(results)
    return all(result.done for result in results)


def _print_names(results: list[_Result]) -> None:
    for result in results:
        if result.done:
            print_name(MANAGED_TOKEN.name, MANAGED_TOKEN.group, result.name)
        else:
            warn(f"{result.namespace}/{result.name}: {result.message}")
        for warning in result.warnings:
            warn(warning)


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


async def _find(config: ConnectionConfig, targets: Targets) -> list[Snapshot]:
    async with Transport(config) as transport:
        owners = await _read(Cluster(LOCAL, transport), targets)
    if not owners:
        named = f" named {targets.name}" if targets.name else ""
        labelled = f" with the labels {targets.selector}" if targets.selector else ""
        where = f"namespace {targets.namespace}" if targets.namespace else "any namespace"
        raise TokenherdError(
            f"there is no ManagedToken{named}{labelled} in {where}; `tokenherd status -A` lists them"
        )
    return owners


async def _read(cluster: Cluster, targets: Targets) -> list[Snapshot]:
    if targets.name:
        ref = Ref(LOCAL, MANAGED_TOKEN.name, targets.namespace, targets.name)
        return [found] if can_exist(ref) and (found := await cluster.get(ref)) else []
    pages = cluster.pages(MANAGED_TOKEN, targets.namespace, targets.selector)
    return [owner async for page, _ in pages for owner in page]


def _confirm(action: Action, owners: list[Snapshot], targets: Targets) -> list[Snapshot]:
    chosen = []
    for owner in owners:
        if is_own_credential(owner) and targets.own_namespace in (None, owner.ref.namespace):
            why = f"tokenherd reaches a cluster with it. Name it to {action.verb} it."
            print_line(f"Skipping {owner.ref.short}: {why}", err=True)
        else:
            chosen.append(owner)
    if chosen:
        names = some_of([owner.ref.short for owner in chosen], 10)
        confirm(f"{action.verb} {counted(len(chosen), 'ManagedToken')} ({names})", yes=targets.confirmed)
    return chosen


async def _apply(
    config: ConnectionConfig, action: Action, owners: list[Snapshot], targets: Targets, timeout: float
) -> list[_Result]:
    results = {owner.ref: _Result(namespace=owner.ref.namespace, name=owner.ref.name) for owner in owners}
    before = {owner.ref: status_of(owner) for owner in owners}
    waiting: dict[Ref, Snapshot] = {}

    async def send(owner: Snapshot) -> None:
        result = results[owner.ref]
        if refusal := action.refusal(owner, before[owner.ref]):
            result.message = refusal
            return
        try:
            waiting[owner.ref] = await cluster.amend(owner, action.patch(), FIELD_MANAGER)
        except ApiError as error:
            if targets.name:
                raise
            result.message = str(error)

    async def check_reissue_risk(owner: Snapshot) -> None:
        if results[owner.ref].token_id and action.verb in ("rotate", "revoke"):
            results[owner.ref].warnings = await reissue_risks(transport, owner, status_of(owner))

    async with Transport(config) as transport:
        cluster = Cluster(LOCAL, transport)
        await for_each(owners, send)
        deadline = anyio.current_time() + timeout
        while waiting:
            latest = {owner.ref: owner for owner in await _read(cluster, targets)}
            for ref, sent in list(waiting.items()):
                now = latest.get(ref) or await cluster.get(ref)  # It may only have lost a label.
                status = status_of(now) if now and now.uid == sent.uid else None
                done = (
                    status is not None
                    and status.observed_generation >= sent.generation
                    and action.is_done(status)
                )
                if done or status is None or anyio.current_time() >= deadline:
                    _fill_in(results[ref], action, before[ref], status, done)
                    del waiting[ref]
            await anyio.sleep((POLL_SECONDS if targets.name else 5 * POLL_SECONDS) if waiting else 0)
        await for_each(owners, check_reissue_risk)
        revoked = [owner for owner in owners if action.kills_tokens and results[owner.ref].done]
        if revoked:
            for ref, warnings in (await remaining_tokens(cluster, revoked)).items():
                results[ref].warnings += warnings
    return list(results.values())


def _fill_in(result: _Result, action: Action, before: Status, after: Status | None, done: bool) -> None:
    if after is None:
        result.message = "It was deleted meanwhile, which kills its tokens."
        return
    ready = after.ready
    not_ready = (
        f"It is not ready: {ready.reason}: {ready.message}" if ready and ready.status != "True" else ""
    )
    survivors = [
        f"Token {token.id} still works. Deleting {anchor} kills it."
        for token in action.survivors(before, after)
        if (anchor := token.anchor_ref)
    ]
    if not done:
        why = not_ready or (ready.message if ready and after != before else "Is tokenherd running?")
        result.message = " ".join(["Not done yet. The request stands.", why, *survivors])
        return
    result.done, result.token_id = not survivors, after.token_id
    result.killed_token_ids = [each for each in before.live_token_ids if each not in after.live_token_ids]
    killed, sentences = result.killed_token_ids, []
    if killed:
        sentences.append(f"Killed {counted(len(killed), 'token')}: {', '.join(killed)}.")
    elif action.kills_tokens and not survivors:
        sentences.append("It had no live token.")
    if after.token_id:
        which = "The token is still" if after.token_id == before.token_id else "The new token is"
        sentences.append(
            f"{which} {after.token_id}{f', until {after.expires_at}' if after.expires_at else ''}."
        )
    if action.verb == "rotate" and before.token_id in after.live_token_ids:
        sentences.append(f"{before.token_id} works until its overlap ends.")
    sentences += [*survivors, "It is disabled." if action.verb == "disable" else not_ready]
    result.message = " ".join(sentences).strip()
