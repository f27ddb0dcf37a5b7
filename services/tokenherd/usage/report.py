"""What `tokenherd usage` answers. These types are its JSON."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar

from msgspec import Struct, field

from tokenherd.model.permissions import Permission
from tokenherd.model.text.phrases import counted, some_of
from tokenherd.usage.findings import Client, Finding, Replacement, Sum, findings_in, guess_replacements
from tokenherd.usage.tally import MAX_ROWS, OTHER, Row, Tally
from tokenherd.usage.uses import Credential, Issue

K = TypeVar("K", bound=Hashable)


class Account(Struct, frozen=True):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class _Counted(Struct, kw_only=True, omit_defaults=True, rename="camel"):
    requests: int
    denied: int
    first_used: datetime
    last_used: datetime


class ClientUsage(_Counted):
    address: str
    user_agent: str


class ActionUsage(_Counted):
    verb: str
    api_group: str
    resource: str
    namespace: str
    name: str
    non_resource_url: str = field(default="", name="nonResourceURL")
    impersonating: str = ""

    @property
    def permission(self) -> Permission:
        return Permission(
            self.namespace, self.api_group, self.resource, self.name, self.verb, self.non_resource_url
        )


class AccountUsage(_Counted, kw_only=True):
    account: Account
    addresses: list[str]
    user_agents: list[str]
    clients: list[ClientUsage]
    impersonated: list[str] = []
    actions: list[ActionUsage] = []  # Only when a token or an account is selected.


class TokenUsage(AccountUsage):
    token_id: str = field(default="", name="tokenID")
    secret: str = ""
    pod: str = ""
    issued_at: datetime | None = None
    issued_by: str = ""
    replaced_by: str = ""


class ClientFinding(Struct, kw_only=True, omit_defaults=True, rename="camel"):
    kind: str
    guess: bool
    token_id: str = field(default="", name="tokenID")
    secret: str = ""
    account: Account
    address: str
    user_agent: str
    last_seen: datetime
    message: str


class Span(Struct):
    start: datetime = field(name="from")
    end: datetime = field(name="to")


class Report(Struct, rename="camel"):
    tokens: list[TokenUsage]
    accounts: list[AccountUsage]
    findings: list[ClientFinding]
    unauthenticated: int  # Requests that got 401.
    covers: Span | None
    skipped: int  # Records.
    warnings: list[str]


def report_of(
    tally: Tally, skipped: int, warnings: Sequence[str], replaced: Mapping[str, Replacement] | None = None
) -> Report:
    """`replaced` is what tokenherd's own events say, by token id."""
    every_row, selection = tally.rows(), tally.selection
    replacements = guess_replacements(every_row, tally.issues) | dict(replaced or {})
    rows = [row for row in every_row if row.use.credential.account and selection.includes(row.use.credential)]
    by_token = _grouped((row for row in rows if row.use.credential.is_named), lambda row: row.use.credential)
    by_account = _grouped(rows, lambda row: _account(row.use.credential))
    tokens = [_token(each, its, tally.issues, replacements) for each, its in by_token.items()]
    findings = (each for each in findings_in(every_row, replacements) if selection.includes(each.credential))
    return Report(
        tokens=sorted(tokens, key=lambda each: (str(each.account), each.first_used, each.token_id)),
        accounts=[
            AccountUsage(account=each, **_usage(by_account[each])) for each in sorted(by_account, key=str)
        ],
        findings=[_finding(each) for each in sorted(findings, key=lambda each: (each.kind, each.message))],
        unauthenticated=sum(row.requests for row in every_row if not row.use.credential.account),
        covers=Span(tally.first.astimezone(UTC), tally.last.astimezone(UTC))
        if tally.first <= tally.last
        else None,
        skipped=skipped,
        warnings=[*warnings, *_warnings(tally, every_row)],
    )


def _warnings(tally: Tally, rows: Iterable[Row]) -> Iterator[str]:
    selection = tally.selection
    # With --token, any request without an id may be that token's.
    unnamed = [
        row
        for row in rows
        if (each := row.use.credential).account
        and not each.is_named
        and selection.namespace in ("", each.namespace)
        and selection.account in ("", each.account)
    ]
    if unnamed:
        requests = counted(sum(row.requests for row in unnamed), "request")
        yield (
            f"The log has no token ids for {requests}, which can be reported only by account. "
            "GKE, and Kubernetes before 1.30, log none."
        )
    if merged := sorted(str(each) for each in tally.merged if each.account and selection.includes(each)):
        yield f"Past {MAX_ROWS:,} kinds of request, details are shown as {OTHER} for {some_of(merged, 3)}."
    if Credential() in tally.merged:
        yield f"Over {MAX_ROWS:,} clients got 401, so a holder of a dead token may be missed."


def _grouped(rows: Iterable[Row], key: Callable[[Row], K]) -> dict[K, list[Row]]:
    groups = defaultdict[K, list[Row]](list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


def _counts(rows: Iterable[Row]) -> dict[str, Any]:
    total = Sum()
    for row in rows:
        total.add(row)
    return {
        "requests": total.requests,
        "denied": total.denied,
        "first_used": total.first.astimezone(UTC),
        "last_used": total.last.astimezone(UTC),
    }


def _usage(rows: list[Row]) -> dict[str, Any]:
    clients = _grouped(rows, lambda row: Client(row.use.address, row.use.agent))
    by_action = _grouped(rows, lambda row: (row.use.action, row.use.impersonated))
    actions = [
        ActionUsage(
            each.verb, each.group, each.resource, each.namespace, each.name, each.url, user, **_counts(its)
        )
        for (each, user), its in by_action.items()
        if each
    ]
    return _counts(rows) | {
        "addresses": sorted({client.address for client in clients} - {""}),
        "user_agents": sorted({client.agent for client in clients} - {""}),
        "clients": [ClientUsage(*client, **_counts(clients[client])) for client in sorted(clients)],
        "impersonated": sorted({row.use.impersonated for row in rows} - {""}),
        "actions": sorted(actions, key=lambda each: (each.first_used, each.permission)),
    }


def _token(
    credential: Credential, rows: list[Row], issues: Mapping[str, Issue], replaced: Mapping[str, Replacement]
) -> TokenUsage:
    issue, replacement = issues.get(credential.token_id), replaced.get(credential.token_id)
    return TokenUsage(
        token_id=credential.token_id,
        secret=credential.secret,
        pod=credential.pod,
        account=_account(credential),
        issued_at=issue.at.astimezone(UTC) if issue else None,
        issued_by=issue.by if issue else "",
        replaced_by=replacement.by if replacement and not replacement.is_guess else "",
        **_usage(rows),
    )


def _account(credential: Credential) -> Account:
    return Account(credential.namespace, credential.account)


def _finding(finding: Finding) -> ClientFinding:
    return ClientFinding(
        kind=finding.kind,
        guess=finding.is_guess,
        token_id=finding.credential.token_id,
        secret=finding.credential.secret,
        account=_account(finding.credential),
        address=finding.client.address,
        user_agent=finding.client.agent,
        last_seen=finding.last.astimezone(UTC),
        message=finding.message,
    )
