"""Which tokens are the worst, and what to do about each."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from tokenherd.diagnose.jwt import Named
from tokenherd.diagnose.validity import BAD_SIGNATURE
from tokenherd.inventory.findings import Location
from tokenherd.inventory.holders import HELM_RELEASE
from tokenherd.inventory.report import Token
from tokenherd.model.text.phrases import some_of

IDLE_AFTER = timedelta(days=30)
EXPIRES_SOON = timedelta(days=7)


class ClusterFlags(NamedTuple):
    """How a suggested command names a cluster: as the one to act on, and as that of a token."""

    as_own: str = ""
    as_other: str = " --cluster NAME=KUBECONFIG"


def _is_idle(token: Token, now: datetime) -> bool:
    """Only of a legacy token does the API server note every use."""
    return token.legacy and (token.last_used or "") < (now - IDLE_AFTER).date().isoformat()


def _expires_soon(token: Token, now: datetime) -> bool:
    """And nothing is known to renew it."""
    if token.expires_at is None or token.managed:
        return False
    return datetime.fromisoformat(token.expires_at) - now < EXPIRES_SOON


def severity(token: Token, now: datetime) -> tuple[object, ...]:
    """A sort key that puts the worst first."""
    is_admin = any(risk.cluster_admin for risk in token.risks)
    account = (token.account.namespace, token.account.name)
    return (
        _group(token, now),
        not _is_idle(token, now),
        not is_admin,
        not token.risks,
        account,
        token.token_id,
    )


def _group(token: Token, now: datetime) -> int:
    is_alive = token.state == "alive"
    for_ever = is_alive and token.expires_at is None
    worst_first = (
        token.state == "dead",
        for_ever and bool(token.risks),
        is_alive and _expires_soon(token, now),
        for_ever,
        token.state == "unknown",
        token.state == "foreign",
        not token.managed,
        True,
    )
    return worst_first.index(True)


def advice(token: Token, now: datetime, flags: Mapping[str, ClusterFlags]) -> str:
    """`flags` has each cluster that was searched or asked."""
    if token.state == "foreign":
        expired = token.expires_at and datetime.fromisoformat(token.expires_at) <= now
        return (
            f"{'It has expired. ' if expired else ''}To judge it, add its cluster: --cluster NAME=KUBECONFIG"
        )
    if token.state == "unknown":
        return f"{token.message} Try it with: tokenherd check"
    home, adopt = flags[token.cluster or ""], ""
    if copy := next((each for each in token.found_in if each.adoptable), None):
        adopt = _command("tokenherd adopt", copy, flags[copy.cluster])
        adopt += "" if copy.cluster == token.cluster else home.as_other
    if token.state == "dead":
        return _when_dead(token, home, adopt)
    if token.managed and adopt:
        return f"tokenherd does not renew this copy. Have it renewed: {adopt}"
    if token.legacy:
        return f"Replace the copy: {adopt}" if adopt else _when_legacy(token, home, idle=_is_idle(token, now))
    if token.managed:
        return "Nothing: tokenherd renews it. A copy made by hand will not follow."
    renew = f"have it renewed: {adopt}" if adopt else "replace it with a ManagedToken."
    return f"It expires soon, so {renew}" if _expires_soon(token, now) else f"Before it expires, {renew}"


def _when_dead(token: Token, home: ClusterFlags, adopt: str) -> str:
    if adopt and token.reason == "ServiceAccountDeleted":
        return f"Remove it. Or make its account again, and replace it: {adopt}"
    if adopt and token.reason != BAD_SIGNATURE.reason:  # `adopt` does not trust the claims of such a token.
        return f"Remove it, or replace it: {adopt}"
    if token.managed:
        return "Use only the Secret that tokenherd delivers, and see: tokenherd status -A"
    # Another key of its own Secret may hold a dead token beside the living one.
    own = next((each for each in token.found_in if each.key == "token" and not each.annotation), None)
    if token.copies or not own:
        return _by_hand(token.copies or list(token.found_in))
    once = "Once nobody has missed it, delete" if token.reason == "MarkedInvalid" else "Delete"
    return f"{once} its Secret: {_command('kubectl delete secret', own, home)}"


def _when_legacy(token: Token, home: ClusterFlags, *, idle: bool) -> str:
    if token.managed:
        return "Set token.legacy to false in its ManagedToken."
    assert token.bound_to
    retire = _command("tokenherd retire", token.bound_to, home)
    first = "It is idle" if idle else "Give its user a ManagedToken"
    if token.copies:
        return f"{first}. {_by_hand(token.copies)} Then: {retire}"
    return f"{first}{'' if idle else ', then'}: {retire}"


def _by_hand(places: list[Location]) -> str:
    if all(each.holder.startswith(HELM_RELEASE) for each in places):
        return "Take it out of the release's values, and delete the old revisions that have it."
    return f"Remove it from {some_of(list(map(str, places)), 1)}."


def _command(verb: str, secret: Location | Named, flags: ClusterFlags) -> str:
    return f"{verb} {secret.name} -n {secret.namespace}{flags.as_own}"
