"""Reads the live state of the objects and tokens in an owner's history, as far as the caller may."""

from contextlib import suppress

from msgspec.structs import replace

from tokenherd.concurrency import for_each
from tokenherd.history.comparison import LiveState, recorded_objects
from tokenherd.history.fold import History
from tokenherd.history.token_status import TokenStatus
from tokenherd.kube.auth.credentials import ConnectionConfig
from tokenherd.kube.client import Cluster
from tokenherd.kube.errors import ApiError
from tokenherd.kube.http.transport import Transport
from tokenherd.kube.objects import status_of
from tokenherd.model.api.managedtoken import Status
from tokenherd.model.events.types import Object, instant_of
from tokenherd.model.kinds import MANAGED_TOKEN, SECRET, can_exist
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.text.phrases import some_of
from tokenherd.model.tokens import TOKEN_ID, record_on
from tokenherd.sources.managedtoken.status import account_in_status

MAX_OBJECTS = 256  # Each takes a request.


async def read_live_state(config: ConnectionConfig, history: History) -> LiveState:
    owner = history.owner
    owner_ref = Ref(LOCAL, owner.kind, owner.namespace, owner.name)
    tokens = [each for each in history.tokens if not _has_expired(each.expires_at, history)]
    objects = [*(each.account for each in tokens), *recorded_objects(history)]
    refs = [ref for ref in dict.fromkeys([owner_ref, *(each.ref for each in objects)]) if can_exist(ref)]
    local = [ref for ref in refs if ref.cluster == LOCAL][:MAX_OBJECTS]
    found: dict[Ref, Snapshot | None] = {}
    anchors: dict[str, dict[str, Snapshot]] = {}  # By namespace and token id.

    async def read(ref: Ref) -> None:
        try:
            found[ref] = await cluster.get(ref)
        except ApiError as error:
            if error.status != 403:
                raise

    async with Transport(config) as transport:
        cluster = Cluster(LOCAL, transport)
        await cluster.ping()
        await for_each(local, read)
        for namespace in {each.account.namespace for each in tokens if each.account.ref in found}:
            with suppress(ApiError):
                pages = [page async for page, _ in cluster.pages(SECRET, namespace, TOKEN_ID)]
                anchors[namespace] = {each.labels[TOKEN_ID]: each for page in pages for each in page}

    uids = {ref: seen.uid if seen else "" for ref, seen in found.items()}
    live = found.get(owner_ref) if owner.kind == MANAGED_TOKEN.name else None
    status = status_of(live) if live else Status()
    works, by_status, unknown = {}, [], []
    for token in tokens:
        account, is_legacy = token.account, token.token_id.startswith("legacy-")
        if uids.get(account.ref, account.uid) != account.uid:
            works[token.token_id] = False
        elif account.ref in found and account.namespace in anchors and not is_legacy:
            anchor = anchors[account.namespace].get(token.token_id)
            record = anchor and record_on(anchor)
            if not (anchor and anchor.terminating):  # Such a token works for up to a minute more.
                works[token.token_id] = bool(anchor and record and record.anchor_uid == anchor.uid)
        elif token.token_id in status.live_token_ids or (owner_ref in found and not is_legacy):
            works[token.token_id] = token.token_id in status.live_token_ids
            by_status.append(token.token_id)
        else:
            unknown.append(token.token_id)

    unchecked = []
    if unread := [str(ref) for ref in refs if ref not in found]:
        why = f"it reads up to {MAX_OBJECTS} objects, on the local cluster, with your rights"
        unchecked.append(f"{some_of(unread, 5)}: {why}.")
    if by_status:
        unchecked.append(f"The Secrets behind {some_of(by_status, 3)}. The owner's status stood in for them.")
    if unknown:
        unchecked.append(f"Whether {some_of(unknown, 3)} works.")
    recorded = {token.token_id for token in history.tokens}
    unrecorded = tuple(
        TokenStatus(
            token_id=each.id,
            state="alive",
            owner=owner,
            account=_account_in(status, each.anchor),
            expires_at=each.expires_at,
        )
        for each in status.live_tokens
        if each.id not in recorded and not _has_expired(each.expires_at, history)
    )
    server = config.address
    return LiveState(server=server, uids=uids, works=works, unrecorded=unrecorded, unchecked=tuple(unchecked))


def _has_expired(expires_at: str | None, history: History) -> bool:
    return expires_at is not None and instant_of(expires_at) <= history.at


def _account_in(status: Status, anchor: str) -> Object:
    account = replace(account_in_status(status.service_account or ""), cluster=anchor.partition("/")[0])
    return Object.at(account, status.service_account_uid or "")
