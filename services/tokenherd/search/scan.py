"""The steps of a scan: search and judge, add the risks, and put the worst first."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache

from msgspec.structs import replace

from tokenherd.concurrency import for_each
from tokenherd.inventory.advice import ClusterFlags, advice, severity
from tokenherd.inventory.findings import Findings, Found, Gap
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
from tokenherd.search.objects import search_cluster
from tokenherd.search.target import Target, namespace_words


async def find_tokens(targets: Sequence[Target], findings: Findings) -> list[Token]:
    """Searches and judges. `findings` may already hold tokens, as from files, and is filled as it goes."""
    for target in targets:
        await search_cluster(findings, target)
    found = list(findings.tokens.values())
    evidence: dict[Target, dict[Found, Evidence]] = {}

    async def ask(target: Target) -> None:
        keys = await read_key_set(target, findings.gaps)
        evidence[target] = await gather(target, keys, found, findings.gaps)

    await for_each(targets if found else (), ask)
    return [judge(each, [evidence[target][each] for target in targets]) for each in found]


async def with_risks(target: Target, tokens: list[Token], gaps: list[Gap]) -> list[Token]:
    if not any(token.cluster == target.name for token in tokens):
        return tokens
    try:
        rights = DangerousRights(Rbac.of(await read_rbac(target.transport)))
    except KubeError as error:
        gaps.append(target.gap("roles and bindings, for the risks", error, only_risks=True))
        return tokens
    risks_of = cache(lambda namespace, name: rights.of(Subject.of_account(namespace, name)))
    return [
        replace(token, risks=risks_of(token.account.namespace, token.account.name), risks_known=True)
        if token.cluster == target.name
        else token
        for token in tokens
    ]


def report_of(
    targets: Sequence[Target], findings: Findings, tokens: list[Token], flags: Mapping[str, ClusterFlags]
) -> Report:
    now = datetime.now(UTC)
    worst_first = sorted(tokens, key=lambda token: severity(token, now))
    return Report(
        tokens=[replace(token, advice=advice(token, now, flags)) for token in worst_first],
        complete=not findings.gaps,
        skipped=list(dict.fromkeys(findings.gaps)),
        scope=list(_scope(targets, findings)),
        searched=findings.searched,
        scanned_at=rfc3339(now),
    )


def _scope(targets: Sequence[Target], findings: Findings) -> Iterator[str]:
    for target in targets:
        if target.namespace is not None:
            cluster = target.transport.endpoint().server if target.name == LOCAL else target.name
            yield f"{namespace_words(target.namespace)} of {cluster}"
    if findings.searched["File"]:
        yield "the given paths"
