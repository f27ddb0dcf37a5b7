"""A whole scan: search, judge, and put the worst first."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from datetime import UTC, datetime
from functools import cache

from msgspec.structs import replace

from tokenherd.concurrency import for_each
from tokenherd.inventory.advice import advice, severity
from tokenherd.inventory.findings import Findings, Gap
from tokenherd.inventory.report import Report, Token
from tokenherd.inventory.verdict import Evidence, judge
from tokenherd.kube.access.rbac import read_rbac
from tokenherd.kube.errors import KubeError
from tokenherd.model.permissions import Subject
from tokenherd.model.refs import LOCAL
from tokenherd.model.text.times import rfc3339
from tokenherd.preflight.rbac.objects import Rbac
from tokenherd.preflight.report.dangerous import DangerousRights
from tokenherd.search.judging import gather, read_key_set
from tokenherd.search.objects import Target, search_cluster, why_unread


async def scan(
    targets: Sequence[Target],
    findings: Findings | None = None,
    *,
    risks: bool = True,
    add_use: Callable[[list[Token]], Awaitable[list[Token]]] | None = None,
) -> Report:
    """`findings` may already hold tokens, as from files. It is filled as the search goes."""
    findings = findings or Findings()
    for target in targets:
        if target.namespace is not None:
            await search_cluster(findings, target)
    found, gaps = list(findings.tokens.values()), findings.gaps
    evidence: dict[str, list[Evidence]] = {}

    async def ask(target: Target) -> None:
        evidence[target.name] = await gather(target, await read_key_set(target, gaps), found, gaps)

    await for_each(targets if found else (), ask)
    tokens = [
        judge(each, [evidence[target.name][index] for target in targets]) for index, each in enumerate(found)
    ]
    for target in targets if risks else ():
        tokens = await _with_risks(target, tokens, gaps)
    if add_use:
        tokens = await add_use(tokens)
    now, reach = datetime.now(UTC), {target.name: target.reach for target in targets}
    tokens.sort(key=lambda token: severity(token, now))
    return Report(
        tokens=[replace(token, advice=advice(token, now, reach)) for token in tokens],
        complete=not gaps,
        skipped=list(dict.fromkeys(gaps)),
        scope=list(_scope(targets, findings)),
        searched=findings.searched,
        scanned_at=rfc3339(now.timestamp()),
    )


def _scope(targets: Sequence[Target], findings: Findings) -> Iterator[str]:
    for target in (each for each in targets if each.namespace is not None):
        within = f"namespace {target.namespace}" if target.namespace else "all namespaces"
        yield f"{within} of {target.transport.endpoint().server if target.name == LOCAL else target.name}"
    if findings.searched["File"]:
        yield "the given paths"


async def _with_risks(target: Target, tokens: list[Token], gaps: list[Gap]) -> list[Token]:
    if not any(token.cluster == target.name for token in tokens):
        return tokens
    try:
        rights = DangerousRights(Rbac.of(await read_rbac(target.transport)))
    except KubeError as error:
        gaps.append(Gap("roles and bindings, for the risks", why_unread(error), target.name, only_risks=True))
        return tokens
    risks_of = cache(lambda namespace, name: rights.of(Subject.of_account(namespace, name)))
    return [
        replace(token, risks=risks_of(token.account.namespace, token.account.name), risks_known=True)
        if token.cluster == target.name
        else token
        for token in tokens
    ]
