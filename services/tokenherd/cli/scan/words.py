"""The phrases that the table and the page share."""

import time
from collections import Counter
from collections.abc import Mapping

from tokenherd.inventory.findings import on_cluster
from tokenherd.inventory.report import Report, Token
from tokenherd.model.text.phrases import counted, some_of


def account_words(token: Token) -> str:
    return f"{token.account.namespace}/{token.account.name}{on_cluster(token.cluster)}"


def expiry_words(token: Token) -> str:
    return token.expires_at or "never"


def use_words(token: Token) -> str:
    return token.last_used or (
        "never" if token.legacy and token.state == "alive" else token.use.brief(time.time())
    )


def risk_words(token: Token, at_most: int) -> str:
    if not token.risks:
        return "none" if token.risks_known else "unknown"
    if any(risk.cluster_admin for risk in token.risks):
        worst = token.risks[0]
        return "cluster-admin" if worst.resource == "*" else f"can become cluster-admin ({worst})"
    return some_of(list(dict.fromkeys(map(str, token.risks))), at_most)


def holder_words(token: Token) -> list[str]:
    """One for each object, however many of its keys hold the token."""
    return list(dict.fromkeys(each.describe(with_key=False) for each in token.found_in))


def searched_words(searched: Mapping[str, int]) -> str:
    kinds = (counted(number, kind.replace("File", "file")) for kind, number in searched.items() if number)
    return ", ".join(kinds) or "nothing"


def summary(report: Report) -> str:
    states = Counter(token.state for token in report.tokens)
    tally = ", ".join(f"{number:,} {state}" for state, number in states.items())
    found = f"{counted(len(report.tokens), 'token')} ({tally})" if report.tokens else "no token"
    for_ever = sum(token.state == "alive" and token.expires_at is None for token in report.tokens)
    more = f" Of those alive, {for_ever:,} will never expire." if for_ever else ""
    return f"Searched {searched_words(report.searched)} in {', '.join(report.scope)}. Found {found}.{more}"
