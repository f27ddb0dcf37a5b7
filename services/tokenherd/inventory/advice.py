"""Which tokens are the worst, and what to do about each."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from tokenherd.inventory.findings import Location
from tokenherd.inventory.holders import HELM_RELEASE, NOT_ADOPTABLE
from tokenherd.inventory.report import Token
from tokenherd.model.text.phrases import some_of

IDLE_AFTER = timedelta(days=30)
EXPIRES_SOON = timedelta(days=7)


def is_idle(token: Token, now: datetime) -> bool:
    """Only of a legacy token does the API server note the use."""
    return token.legacy and (token.last_used or "") < (now - IDLE_AFTER).date().isoformat()


def expires_soon(token: Token, now: datetime) -> bool:
    """And nothing is known to renew it."""
    if token.expires_at is None or token.managed:
        return False
    return datetime.fromisoformat(token.expires_at) - now < EXPIRES_SOON


def severity(token: Token, now: datetime) -> tuple[object, ...]:
    """A sort key that puts the worst first."""
    for_ever = token.expires_at is None
    if token.state == "dead":
        group = 0
    elif token.state != "alive":
        group = 4 if token.state == "unknown" else 5
    elif for_ever:
        group = 1 if token.risks else 3
    else:
        group = 2 if expires_soon(token, now) else 7 if token.managed else 6
    is_admin = any(risk.cluster_admin for risk in token.risks)
    account = (token.account.namespace, token.account.name)
    return group, not is_idle(token, now), not is_admin, not token.risks, account, token.token_id


def advice(token: Token, now: datetime, flags: Mapping[str, str]) -> str:
    """`flags` has, by cluster, what a command needs to reach it."""
    if token.state == "foreign":
        expired = token.expires_at and datetime.fromisoformat(token.expires_at) <= now
        return (
            f"{'It has expired. ' if expired else ''}To judge it, add its cluster: --cluster NAME=KUBECONFIG"
        )
    if token.state == "unknown":
        return f"{token.message} Try it with: tokenherd check"
    copy = next(filter(_can_be_adopted, token.copies), None)
    adopt = _command("tokenherd adopt", copy, flags) if copy else ""
    if token.state == "dead":
        return _when_dead(token, adopt, flags)
    if token.legacy:
        return _when_legacy(token, adopt, flags, idle=is_idle(token, now))
    if token.managed:
        return "Nothing: tokenherd renews it. A copy made by hand will not follow."
    renew = f"have it renewed: {adopt}" if adopt else "replace it with a ManagedToken."
    return f"It expires soon, so {renew}" if expires_soon(token, now) else f"Before it expires, {renew}"


def _when_dead(token: Token, adopt: str, flags: Mapping[str, str]) -> str:
    if token.managed:
        return "Use only the Secret that tokenherd delivers, and see: tokenherd status -A"
    if adopt:
        return f"Remove it, or replace it: {adopt}"
    if token.copies:
        return _by_hand(token.copies)
    # Another key of that Secret may hold a dead token beside the living one.
    if own := next((each for each in token.found_in if each.key == "token" and not each.annotation), None):
        once = "Once nobody has missed it, delete" if token.reason == "MarkedInvalid" else "Delete"
        return f"{once} its Secret: {_command('kubectl delete secret', own, flags)}"
    return _by_hand(list(token.found_in))


def _when_legacy(token: Token, adopt: str, flags: Mapping[str, str], *, idle: bool) -> str:
    if token.managed:
        return "Set token.legacy to false in its ManagedToken."
    if adopt:
        return f"Replace the copy: {adopt}"
    if token.copies:
        return f"{_by_hand(token.copies)} Then retire it."
    own = token.found_in[0]
    retire = _command("tokenherd retire", own, flags)
    return f"It is idle: {retire}" if idle else f"Give its user a ManagedToken, then: {retire}"


def _by_hand(places: list[Location]) -> str:
    if all(each.holder.startswith(HELM_RELEASE) for each in places):
        return "Take it out of the release's values, and delete the old revisions that have it."
    return f"Remove it from {some_of(list(map(str, places)), 1)}."


def _can_be_adopted(place: Location) -> bool:
    return place.kind == "Secret" and not (place.annotation or place.holder.startswith(NOT_ADOPTABLE))


def _command(verb: str, secret: Location, flags: Mapping[str, str]) -> str:
    return f"{verb} {secret.name} -n {secret.namespace}{flags.get(secret.cluster, '')}"
