"""Prints who has which access."""

from tokenherd.cli.access.answer import Account, Answer
from tokenherd.cli.output import Cell, Styled, print_line, print_table, warn
from tokenherd.inventory.report import Token
from tokenherd.model.permissions import Permission
from tokenherd.model.text.phrases import counted, some_of
from tokenherd.preflight.rbac.access import BoundRule, Question
from tokenherd.preflight.report.text import target

_EVERYWHERE = "(all)"


def print_answer(answer: Answer, question: Question, *, is_search: bool) -> None:
    if not is_search:
        for account in answer.accounts:
            _print_account(account, question)
    elif answer.accounts:
        rows = (row for account in answer.accounts for row in _rows(account, question))
        print_table(("ACCOUNT", "TOKENS", "NAMESPACE", "VERBS", "THROUGH"), rows)
    else:
        print_line(f"No account with a live token was found to {_asked(question)}.")
    if is_search:
        print_line(Styled("Only tokens in Secrets, ConfigMaps and pods can be seen.", "dim"), err=True)
    for gap in answer.skipped:
        warn(f"not counted: {gap}")


def _print_account(account: Account, question: Question) -> None:
    print_line(Styled(f"ServiceAccount {account.namespace}/{account.name}", "bold"))
    if account.no_access:
        return print_line(Styled(account.no_access, "red"))
    for token in account.tokens:
        print_line(f"Token {token.token_id}: {token.state}{_for_whom(token)}")
    by_binding: dict[str, list[BoundRule]] = {}
    for grant in account.grants:
        by_binding.setdefault(grant.binding, []).append(grant)
    for first, *others in by_binding.values():
        where = f"In {first.namespace}" if first.namespace else "Cluster-wide"
        print_line()
        print_line(Styled(f"{where}, through {_through(first)}:", "bold"))
        for grant in (first, *others):
            names = f" named {', '.join(grant.resource_names)}" if grant.resource_names else ""
            print_line("  ", Styled(",".join(grant.verbs), "cyan"), f"  {', '.join(_targets(grant))}{names}")
    if not account.grants:
        print_line(f"No binding lets it {_asked(question)}.")
    if risks := [risk for risk in account.risks if risk.cluster_admin or question == Question()]:
        print_line()
        print_line(Styled("Dangerous rights:", "bold"))
    for risk in risks:
        admin = ", which amounts to cluster-admin" if risk.cluster_admin else ""
        print_line(Styled(f"  {risk}{admin} ({risk.binding})", "red" if admin else "yellow"))
    return None


def _rows(account: Account, question: Question) -> list[tuple[Cell, ...]]:
    """One for each binding."""
    who = (f"{account.namespace}/{account.name}", _held(account))
    verbs: dict[tuple[str, str], dict[str, None]] = {}
    for grant in account.grants:
        named = f"[{some_of(grant.resource_names, 2)}]" if question.resource and grant.resource_names else ""
        verbs.setdefault((grant.namespace, _through(grant)), {}).update(
            dict.fromkeys(verb + named for verb in grant.verbs)
        )
    if verbs:
        return [
            (*who, namespace or _EVERYWHERE, "*" if "*" in each else ",".join(sorted(each)), through)
            for (namespace, through), each in verbs.items()
        ]
    risk = account.risks[0]
    how = f"{risk.binding}: it can {risk}, which amounts to cluster-admin"
    return [(*who, _EVERYWHERE, Styled("(indirect)", "yellow"), how)]


def _held(account: Account) -> str:
    legacy = sum(token.legacy for token in account.tokens)
    counts = ((legacy, "legacy"), (len(account.tokens) - legacy, "expiring"))
    pods = [counted(len(account.pods), "pod")] if account.pods else []
    return ", ".join([*(f"{count} {word}" for count, word in counts if count), *pods])


def _for_whom(token: Token) -> str:
    if token.legacy or token.issuer in token.audiences:
        return ""
    return f"; it has these rights only if the API server accepts the audience {some_of(token.audiences, 3)}"


def _through(grant: BoundRule) -> str:
    return f"{grant.binding} to {grant.role}{f', for the group {grant.group}' if grant.group else ''}"


def _targets(grant: BoundRule) -> list[str]:
    pairs = ((group, resource) for group in grant.api_groups for resource in grant.resources)
    return [*(target(Permission("", group, resource, "", "")) for group, resource in pairs), *grant.urls]


def _asked(question: Question) -> str:
    what = f"{question.resource or 'anything'}{f' named {question.name}' if question.name else ''}"
    return f"{question.verb or 'reach'} {what}{f' in {question.namespace}' if question.namespace else ''}"
