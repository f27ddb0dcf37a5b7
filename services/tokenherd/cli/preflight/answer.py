"""Finding the verdict and printing it."""

import gc
import sys

import typer

from tokenherd.cli.options import Format
from tokenherd.cli.output import print_json
from tokenherd.cli.preflight.install import Finding
from tokenherd.cli.preflight.question import Question
from tokenherd.model.permissions import Subject
from tokenherd.model.phrases import printable
from tokenherd.model.yamltext import to_yaml
from tokenherd.preflight.fix import broad_grants, fix
from tokenherd.preflight.table import table


def answer(question: Question) -> bool:
    subject = question.subject
    # Nearly all that is allocated lives to the end, so looking for cycles would only cost time.
    gc.disable()
    finding = _find(question)
    gc.freeze()  # Python would look once more as it exits.
    if question.fix:
        _print_fix(finding, subject)
    elif question.output is Format.JSON:
        print_json(finding.verdict)
    else:
        typer.echo(table(finding.verdict, subject, finding.objects))
    return finding.verdict.allowed


def _find(question: Question) -> Finding:
    if question.rbac:
        from tokenherd.cli.preflight.offline import ask_files

        return ask_files(question)
    from tokenherd.cli.preflight.live import ask_cluster

    return ask_cluster(question)


def _print_fix(finding: Finding, subject: Subject) -> None:
    verdict = finding.verdict
    # In the YAML for whoever reviews it, and on the terminal for whoever pipes it on.
    for warning in map(printable, (*verdict.warnings, *broad_grants(verdict.missing))):
        typer.echo(f"# warning: {warning}")
        if not sys.stdout.isatty():
            typer.echo(f"warning: {warning}", err=True)
    if verdict.allowed:
        typer.echo("Nothing is missing, so there is nothing to apply.", err=True)
    else:
        typer.echo(to_yaml(*fix(verdict.missing, subject, finding.absent_namespaces)), nl=False)
