"""Connects to the clusters, scans them, and prints the report."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from functools import partial
from typing import NamedTuple

import anyio
import typer

from tokenherd.cli.connect import local_config
from tokenherd.cli.options import Format
from tokenherd.cli.output import print_data, warn
from tokenherd.cli.scan.last_use import with_last_use
from tokenherd.cli.scan.table import print_tokens
from tokenherd.cli.scan.words import gap_words, searched_words
from tokenherd.concurrency import for_each
from tokenherd.inventory.advice import Reach
from tokenherd.inventory.findings import Findings, Gap
from tokenherd.inventory.report import Report
from tokenherd.kube.auth.credentials import ConnectionConfig
from tokenherd.kube.auth.kubeconfig import load_config
from tokenherd.kube.client import Cluster
from tokenherd.kube.errors import KubeError
from tokenherd.kube.http.transport import Transport
from tokenherd.model.errors import TokenherdError
from tokenherd.model.refs import LOCAL, is_dns_label
from tokenherd.model.text.phrases import counted, some_of
from tokenherd.search.files import search_files
from tokenherd.search.objects import Target
from tokenherd.search.scan import scan


class Scope(NamedTuple):
    kubeconfig: str | None
    contexts: list[str]  # The clusters to search. Empty: the current one.
    others: dict[str, str]  # The kubeconfigs of clusters that only judge.
    namespace: str | None  # Empty: all. None: that of each context.
    files: list[str]
    usage_at: str | None = None  # The NATS to ask for last use.


class _Given(NamedTuple):
    name: str
    config: ConnectionConfig
    namespace: str | None
    reach: Reach


def run_scan(scope: Scope) -> Report:
    if scope.namespace and not is_dns_label(scope.namespace):
        raise TokenherdError("-n takes the name of one namespace; -A searches them all")
    findings = Findings()
    given = list(_clusters(scope, findings))
    with _progress(findings):
        search_files(findings, scope.files)
        report = anyio.run(_scan, given, findings, scope)
    if report.skipped and not any(report.searched.values()):
        raise TokenherdError(f"could not search {some_of(list(map(gap_words, report.skipped)), 3)}")
    return report


def _clusters(scope: Scope, findings: Findings) -> Iterator[_Given]:
    for context in scope.contexts or [""]:
        if context in scope.others:
            raise TokenherdError(f"--cluster: the name {context} is taken by --context")
        try:
            config = local_config(scope.kubeconfig, context or None)
        except TokenherdError as error:
            if context or not scope.files:
                raise
            findings.gaps.append(Gap("the cluster", str(error), LOCAL))
            continue
        namespace = config.namespace if scope.namespace is None else scope.namespace
        reach = Reach(context and f" --context {shlex.quote(context)}")
        yield _Given(context or LOCAL, config, namespace, reach)
    for name, path in scope.others.items():
        reach = Reach(f" --kubeconfig {shlex.quote(path)}", f" --cluster {shlex.quote(f'{name}={path}')}")
        yield _Given(name, load_config(path), None, reach)


async def _scan(given: list[_Given], findings: Findings, scope: Scope) -> Report:
    async def ping(target: Target) -> None:
        try:
            await Cluster(target.name, target.transport).ping()
        except KubeError as error:
            findings.gaps.append(Gap("the cluster", str(error), target.name))
            targets.remove(target)

    async with AsyncExitStack() as stack:
        targets = []
        for name, config, namespace, reach in given:
            transport = await stack.enter_async_context(Transport(config, user_agent="tokenherd-scan"))
            targets.append(Target(name, transport, namespace, config.namespace, reach))
        await for_each(targets, ping)
        return await scan(targets, findings, add_use=partial(with_last_use, scope.usage_at, scope.contexts))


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
        warn(f"the scan is not complete. It skipped {some_of(list(map(gap_words, report.skipped)), 3)}")


def exit_status(report: Report) -> int:
    states = {token.state for token in report.tokens}
    if "dead" in states:
        return 1
    return 2 if "unknown" in states or any(not gap.only_risks for gap in report.skipped) else 0
