"""Adds what the audit log says to the tokens that a scan found."""

from msgspec.structs import replace

from tokenherd.cli.usage.last_use import last_uses
from tokenherd.inventory.report import Token
from tokenherd.model.last_use import LastUse
from tokenherd.model.refs import LOCAL
from tokenherd.model.text.times import rfc3339
from tokenherd.usage.stream.last_use import Lifetime
from tokenherd.usage.uses import Credential


async def with_last_use(url: str | None, contexts: list[str], tokens: list[Token]) -> list[Token]:
    """As in other commands, a single --context names the local cluster."""
    if not url:
        return tokens
    lifetimes = {
        index: Lifetime(LOCAL if [token.cluster] == contexts else token.cluster, _credential(token))
        for index, token in enumerate(tokens)
        if token.cluster
    }
    uses = dict(zip(lifetimes, await last_uses(url, list(lifetimes.values())), strict=True))
    return [_with(token, uses[index]) if index in uses else token for index, token in enumerate(tokens)]


def _credential(token: Token) -> Credential:
    account, bound_to = token.account, token.bound_to
    if token.legacy:
        return Credential(account.namespace, account.name, secret=bound_to.name if bound_to else "")
    pod = bound_to.name if bound_to and bound_to.kind == "Pod" else ""
    return Credential(account.namespace, account.name, token.token_id, pod=pod)


def _with(token: Token, use: LastUse) -> Token:
    logged = rfc3339(use.last_used) if use.last_used else ""
    return replace(token, use=use, last_used=max(token.last_used or "", logged) or None)
