"""Connects to the clusters, scans them, and prints the report."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from shlex import quote
from typing import NamedTuple

import anyio
import typer

from tokenherd.cli.connect import local_config
from tokenherd.cli.options import Format
from tokenherd.cli.output import print_data, warn
from tokenherd.cli.scan.last_use import with_last_use
from tokenherd.cli.scan.table import print_tokens
from tokenherd.cli.scan.words import searched_words
from tokenherd.concurrency import for_each
from tokenherd.inventory.advice import ClusterFlags
from tokenherd.inventory.findings import Findings, Gap
from tokenherd.inventory.report import Report
from tokenherd.kube.auth.kubeconfig import load_config
from tokenherd.kube.client import Cluster
from tokenherd.kube.errors import KubeError
from tokenherd.model.errors import TokenherdError
from tokenherd.model.refs import LOCAL, is_dns_label
from tokenherd.model.text.phrases import counted, some_of
from tokenherd.search.files import search_files
from tokenherd.search.scan import find_tokens, report_of, with_risks
from tokenherd.search.target import Target, connected

_SERVER = "the API server"
_USER_AGENT = "tokenherd-scan"


class Scope(NamedTuple):
    kubeconfig: str | None
    contexts: list[str]  # The clusters to search. Empty: the current one.
    others: dict[str, str]  # The kubeconfigs of clusters that only judge.
    namespace: str | None  # Empty: all. None: that of each context.
    files: list[str]
    usage_at: str | None  # The NATS to ask for last use.


def run_scan(scope: Scope) -> Report:
    if scope.namespace and not is_dns_label(scope.namespace):
        raise TokenherdError("-n takes the name of one namespace; -A searches them all")
    findings = Findings()
    targets = list(_targets(scope, findings))
    with _progress(findings):
        search_files(findings, scope.files)
        report = anyio.run(_scan, targets, findings, scope)
    if report.skipped and not any(report.searched.values()):
        raise TokenherdError(f"could not search {_skipped(report)}")
    return report


def _targets(scope: Scope, findings: Findings) -> Iterator[Target]:
    for context in scope.contexts or [""]:
        if context in scope.others:
            raise TokenherdError(f"--cluster: the name {context} is taken by --context")
        try:
            config = local_config(scope.kubeconfig, context or None)
        except TokenherdError as error:
            if context or not scope.files:
                raise
            findings.gaps.append(Gap(_SERVER, str(error), LOCAL))
            continue
        namespace = config.namespace if scope.namespace is None else scope.namespace
        yield Target(context or LOCAL, config, namespace, _USER_AGENT)
    for name, path in scope.others.items():
        yield Target(name, load_config(path), user_agent=_USER_AGENT)


def _flags(scope: Scope) -> dict[str, ClusterFlags]:
    flags = {LOCAL: ClusterFlags()}
    for context in scope.contexts:
        flags[context] = ClusterFlags(f" --context {quote(context)}")
    for name, path in scope.others.items():
        flags[name] = ClusterFlags(f" --kubeconfig {quote(path)}", f" --cluster {quote(f'{name}={path}')}")
    return flags


async def _scan(targets: list[Target], findings: Findings, scope: Scope) -> Report:
    async def drop_if_unreachable(target: Target) -> None:
        try:
            await Cluster(target.name, target.transport).ping()
        except KubeError as error:
            findings.gaps.append(Gap(_SERVER, str(error), target.name))
            targets.remove(target)

    async with connected(targets):
        await for_each(targets, drop_if_unreachable)
        tokens = await find_tokens(targets, findings)
        for target in targets:
            tokens = await with_risks(target, tokens, findings.gaps)
        tokens = await with_last_use(scope.usage_at, scope.contexts, tokens)
        return report_of(targets, findings, tokens, _flags(scope))


@contextmanager
def _progress(findings: Findings) -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner

    spinner = Spinner("dots")

    def line() -> Spinner:
        found = counted(len(findings.tokens), "token")
        spinner.update(text=f"Searched {searched_words(findings.searched)}, and found {found}")
        return spinner

    with Live(console=Console(stderr=True), get_renderable=line, transient=True, redirect_stdout=False):
        yield


def print_report(report: Report, output: Format) -> None:
    if output.is_data:
        print_data(report, output)
    elif output is Format.HTML:
        from tokenherd.cli.scan.page import page

        typer.echo(page(report).encode())
    else:
        print_tokens(report, wide=output is Format.WIDE)
    if report.skipped and (output.is_data or output is Format.HTML):
        warn(f"the scan is not complete. It skipped {_skipped(report)}")


def _skipped(report: Report) -> str:
    return some_of(list(map(str, report.skipped)), 3)


def exit_status(report: Report) -> int:
    states = {token.state for token in report.tokens}
    if "dead" in states:
        return 1
    return 2 if "unknown" in states or any(not gap.only_risks for gap in report.skipped) else 0
