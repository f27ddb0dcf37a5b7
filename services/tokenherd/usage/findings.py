"""The clients that need attention: they hold a replaced token, a stale one, or probably a dead one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Literal, NamedTuple

from msgspec import Struct

from tokenherd.model.text.phrases import counted
from tokenherd.model.text.times import rfc3339
from tokenherd.usage.tally import EARLIEST, LATEST, OTHER, Row
from tokenherd.usage.uses import Credential, Issue

# Tokens that first show this close together were probably both in use before the log began.
_SAME_AGE = timedelta(minutes=5)


class Client(NamedTuple):
    address: str
    agent: str

    def __str__(self) -> str:
        return f"{self.address or 'An unknown address'} ({self.agent or 'no user agent'})"


class Sum(Struct):
    requests: int = 0
    denied: int = 0
    first: datetime = LATEST
    last: datetime = EARLIEST

    def add(self, row: Row) -> None:
        self.requests += row.requests
        self.denied += row.requests if row.use.outcome == "denied" else 0
        self.first, self.last = min(self.first, row.first), max(self.last, row.last)


class Replacement(Struct, frozen=True):
    by: str
    at: datetime
    is_guess: bool


class Finding(Struct, frozen=True):
    kind: Literal["ReplacedToken", "StalePodToken", "LikelyDeadToken"]
    is_guess: bool
    credential: Credential
    client: Client
    last: datetime
    message: str


def guess_replacements(rows: Iterable[Row], issues: Mapping[str, Issue]) -> dict[str, Replacement]:
    """By token id. A log does not say that one token replaces another, only that it came later."""
    starts = {issue.credential.token_id: (issue.at, issue.credential) for issue in issues.values()}
    for row in rows:
        if token_id := row.use.credential.token_id:
            start = min(row.first, starts.get(token_id, (LATEST,))[0])
            starts[token_id] = start, row.use.credential
    in_order = defaultdict[tuple[str, str, str], list[tuple[datetime, str]]](list)
    for start, each in sorted(starts.values()):
        in_order[each.namespace, each.account, each.pod].append((start, each.token_id))
    replacements = {}
    for (_, _, pod), tokens in in_order.items():
        for (old_start, old), (start, new) in pairwise(tokens):
            if old in issues and new in issues:
                is_successor = issues[old].by == issues[new].by
            else:
                is_successor = bool(pod) or new in issues or start - old_start >= _SAME_AGE
            if is_successor:
                replacements[old] = Replacement(new, start, is_guess=True)
    return replacements


def findings_in(rows: Iterable[Row], replacements: Mapping[str, Replacement]) -> Iterator[Finding]:
    by_client = defaultdict[Client, defaultdict[Credential, Sum]](lambda: defaultdict(Sum))
    stale = defaultdict[tuple[Client, Credential], Sum](Sum)
    for row in rows:
        client = Client(row.use.address, row.use.agent)
        by_client[client][row.use.credential].add(row)
        if row.use.is_stale:
            stale[client, row.use.credential].add(row)
    for client, held in by_client.items():
        refused = held.pop(Credential(), None)
        yield from _replaced(client, held, replacements)
        if refused and client.address and OTHER not in client:
            yield from _likely_dead(client, held, refused)
    for (client, credential), used in stale.items():
        pod = f" in the pod {credential.pod}" if credential.pod else ""
        message = (
            f"{client}{pod} made {counted(used.requests, 'request')} with a stale pod token, {credential}, "
            f"last at {rfc3339(used.last)}. It does not read its token file again."
        )
        yield Finding("StalePodToken", False, credential, client, used.last, message)


def _replaced(
    client: Client, held: Mapping[Credential, Sum], replacements: Mapping[str, Replacement]
) -> Iterator[Finding]:
    last_uses = {credential.token_id: used.last for credential, used in held.items()}
    for credential, used in held.items():
        replaced = replacements.get(credential.token_id)
        # A client that has gone on to the new token needs no attention.
        if replaced and used.last > max(replaced.at, last_uses.get(replaced.by, EARLIEST)):
            since = f"{replaced.by} at {rfc3339(replaced.at)}"
            why = f"It was replaced by {since}."
            if replaced.is_guess:
                why = f"It was probably replaced: the account got the newer token {since}."
            message = f"{client} still used {credential} at {rfc3339(used.last)}. {why}"
            yield Finding("ReplacedToken", replaced.is_guess, credential, client, used.last, message)


def _likely_dead(client: Client, held: Mapping[Credential, Sum], refused: Sum) -> Iterator[Finding]:
    """A token that worked after the last refusal is not the dead one."""
    if earlier := [(used.last, credential) for credential, used in held.items() if used.last <= refused.last]:
        last, credential = max(earlier)
        message = (
            f"A guess: {client} holds a dead token. It got 401 for {counted(refused.requests, 'request')}, "
            f"last at {rfc3339(refused.last)}, and the same address and user agent used {credential} "
            f"until {rfc3339(last)}."
        )
        yield Finding("LikelyDeadToken", True, credential, client, refused.last, message)
