"""Compares an owner's history with the cluster. A restore of NATS or of etcd makes the two differ."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from tokenherd.history.fold import History
from tokenherd.history.token_status import TokenStatus
from tokenherd.model.events.types import Object
from tokenherd.model.refs import Ref
from tokenherd.model.text.phrases import some_of


class LiveState(Struct, frozen=True, kw_only=True):
    """What the cluster has now. What could not be read is left out, and named in `unchecked`."""

    server: str = ""
    uids: dict[Ref, str] = {}  # Empty for an object that is not there.
    works: dict[str, bool] = {}  # By token id.
    unrecorded: tuple[TokenStatus, ...] = ()  # Live tokens that no event names.
    unchecked: tuple[str, ...] = ()


def recorded_objects(history: History) -> list[Object]:
    """The ServiceAccounts and RBAC objects that exist, by the events."""
    if history.deleted:
        return []
    last = {
        each.data.object.ref: each for each in history.events if each.what.startswith(("role", "cluster"))
    }
    rbac = (event.data.object for event in last.values() if not event.what.endswith(".deleted"))
    return [*history.accounts, *rbac]


def differences(latest: History, live: LiveState) -> Iterator[str]:
    """`latest` has all the events, since the cluster shows only the present."""
    owner, objects = latest.owner, recorded_objects(latest)
    lost = "The record has lost events, or tokenherd has yet to notice"
    if not _is_its_cluster(latest, live):
        lost = f"{lost}, or {live.server} is another cluster"
    gone = [str(each.ref) for each in objects if _differs(each, live)]
    if gone:
        collected = "" if owner.kind == "ManagedToken" else " Kubernetes may also remove it with its owner."
        yield f"No event says that {some_of(gone, 5)} went away or was made again. {lost}.{collected}"
    for token in latest.tokens:
        works = live.works.get(token.token_id)
        if token.state == "alive" and works is False:
            yield f"Token {token.token_id} does not work in the cluster, and no event says so. {lost}."
        elif token.state in ("revoked", "invalidated") and works:
            yield (
                f"Token {token.token_id} was {token.state} and works again, as after a restore of etcd. "
                f"`tokenherd revoke {owner.short} --token-id {token.token_id}` kills it."
            )
    for token in live.unrecorded:
        yield f"Token {token.token_id} works, and no event says that it was issued."


def corrected(history: History, latest: History, live: LiveState, *, is_present: bool) -> History:
    """Adds the differences as caveats. Only the present state is corrected: the cluster has no past."""
    caveats = (*history.caveats, *differences(latest, live))
    history = replace(
        history, complete=not caveats, caveats=caveats, checked_against=live.server, unchecked=live.unchecked
    )
    if not is_present:
        return history
    dead: dict[str, Any] = {"state": "unknown"}
    if _is_its_cluster(latest, live):
        dead = {"state": "invalidated", "end_reason": "NotInCluster"}

    def correct(token: TokenStatus) -> TokenStatus:
        works = live.works.get(token.token_id)
        if works and token.state != "expired":
            return replace(token, state="alive", ended_at=None, end_reason=None)
        return replace(token, **dead) if works is False and token.state == "alive" else token

    return replace(history, tokens=(*map(correct, history.tokens), *live.unrecorded))


def _differs(recorded: Object, live: LiveState) -> bool:
    uid = live.uids.get(recorded.ref)
    return uid is not None and (not uid or recorded.uid not in ("", uid))


def _is_its_cluster(history: History, live: LiveState) -> bool:
    """Whether any UID matches. The kubeconfig may be for another cluster, which never had the token."""
    recorded = {uid for event in history.events for uid in (event.data.owner.uid, event.data.object.uid)}
    return not (recorded - {""}).isdisjoint(live.uids.values())
