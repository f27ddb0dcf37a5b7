"""Holding an owner's history against the cluster. A restore of NATS or of etcd makes the two differ."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from tokenherd.history.fold import History
from tokenherd.history.token_status import TokenStatus
from tokenherd.model.events.types import Object
from tokenherd.model.refs import Ref
from tokenherd.model.text.phrases import some_of


class Observed(Struct, frozen=True, kw_only=True):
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


def differences(latest: History, seen: Observed) -> Iterator[str]:
    """`latest` has all the events, since the cluster can only speak for the present."""
    owner, objects = latest.owner, recorded_objects(latest)
    lost = "The record has lost events, or tokenherd has yet to notice"
    if not _is_its_cluster(latest, seen):
        lost = f"{lost}, or {seen.server} is another cluster"
    gone = [str(each.ref) for each in objects if _differs(each, seen)]
    if gone:
        collected = "" if owner.kind == "ManagedToken" else " Kubernetes may also remove it with its owner."
        yield f"No event says that {some_of(gone, 5)} went away or was made again. {lost}.{collected}"
    for fate in latest.tokens:
        works = seen.works.get(fate.token_id)
        if fate.state == "alive" and works is False:
            yield f"Token {fate.token_id} does not work in the cluster, and no event says so. {lost}."
        elif fate.state in ("revoked", "invalidated") and works:
            yield (
                f"Token {fate.token_id} was {fate.state} and works again, as after a restore of etcd. "
                f"`tokenherd revoke {owner.short} --token-id {fate.token_id}` kills it."
            )
    for fate in seen.unrecorded:
        yield f"Token {fate.token_id} works, and no event says that it was issued."


def corrected(history: History, latest: History, seen: Observed, *, is_present: bool) -> History:
    """A past state is only called incomplete: the cluster cannot say when it changed."""
    caveats = (*history.caveats, *differences(latest, seen))
    history = replace(
        history, complete=not caveats, caveats=caveats, checked_against=seen.server, unchecked=seen.unchecked
    )
    if not is_present:
        return history
    dead: dict[str, Any] = {"state": "unknown"}
    if _is_its_cluster(latest, seen):
        dead = {"state": "invalidated", "end_reason": "NotInCluster"}

    def correct(fate: TokenStatus) -> TokenStatus:
        works = seen.works.get(fate.token_id)
        if works and fate.state != "expired":
            return replace(fate, state="alive", ended_at=None, end_reason=None)
        return replace(fate, **dead) if works is False and fate.state == "alive" else fate

    return replace(history, tokens=(*map(correct, history.tokens), *seen.unrecorded))


def _differs(recorded: Object, seen: Observed) -> bool:
    uid = seen.uids.get(recorded.ref)
    return uid is not None and (not uid or recorded.uid not in ("", uid))


def _is_its_cluster(history: History, seen: Observed) -> bool:
    """A kubeconfig may lead anywhere, and another cluster's lack of a token says nothing."""
    recorded = {uid for event in history.events for uid in (event.data.owner.uid, event.data.object.uid)}
    return not (recorded - {""}).isdisjoint(seen.uids.values())
