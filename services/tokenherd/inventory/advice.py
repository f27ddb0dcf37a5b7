"""Which tokens are the worst, and what to do about each."""

from datetime import datetime, timedelta

from tokenherd.inventory.findings import Location
from tokenherd.inventory.holders import HELM_RELEASE
from tokenherd.inventory.report import Token
from tokenherd.model.text.phrases import counted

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


def advice(token: Token, now: datetime) -> str:
    if token.state == "foreign":
        expired = token.expires_at and datetime.fromisoformat(token.expires_at) <= now
        return f"{'It has expired. ' if expired else ''}Judge it on its own cluster: add that with --cluster."
    if token.state == "unknown":
        return f"{token.message} Try it with: tokenherd check"
    if token.state == "dead":
        return _when_dead(token)
    if token.legacy:
        return _when_legacy(token, now)
    if token.managed:
        return "Nothing: tokenherd renews it. A copy made by hand will not follow."
    adoptable = _adoptable(token)
    renew = f"have it renewed: {_command('adopt', adoptable)}" if adoptable else "use a ManagedToken."
    return f"It expires soon; {renew}" if expires_soon(token, now) else f"Before it expires, {renew}"


def _when_dead(token: Token) -> str:
    if not token.copies:
        own = token.found_in[0]
        return f"Delete it: kubectl delete secret {own.name} -n {own.namespace}"
    if all(each.holder.startswith(HELM_RELEASE) for each in token.copies):
        return "Take it out of the release's values; a rollback would bring it back."
    if token.managed:
        return "Use the Secret that tokenherd delivers, and see: tokenherd status -A"
    adoptable = _adoptable(token)
    return (
        f"Remove it, or replace it: {_command('adopt', adoptable)}" if adoptable else "Remove or replace it."
    )


def _when_legacy(token: Token, now: datetime) -> str:
    assert token.bound_to
    if token.managed:
        return "Set token.legacy to false in its ManagedToken."
    if adoptable := _adoptable(token):
        return f"Replace the copy: {_command('adopt', adoptable)}"
    if token.copies:
        return f"Remove it from {counted(len(token.copies), 'other place')}, then retire it."
    retire = _command("retire", Location("Secret", token.bound_to.namespace, token.bound_to.name, ""))
    return f"It is idle: {retire}" if is_idle(token, now) else f"Give its user a ManagedToken, then: {retire}"


def _adoptable(token: Token) -> Location | None:
    for each in token.copies:
        if each.kind == "Secret" and not (each.annotation or each.holder.startswith(HELM_RELEASE)):
            return each
    return None


def _command(verb: str, secret: Location) -> str:
    return f"tokenherd {verb} {secret.name} -n {secret.namespace}"
