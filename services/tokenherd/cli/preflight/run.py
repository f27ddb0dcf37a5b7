"""Runs the check, and prints its result."""

import gc
import sys

import typer

from tokenherd.cli.output import print_data
from tokenherd.cli.preflight.install import Result
from tokenherd.cli.preflight.options import Options
from tokenherd.model.permissions import Subject
from tokenherd.model.text.phrases import printable
from tokenherd.model.text.yaml import to_yaml
from tokenherd.preflight.report.fix import broad_grants, fix
from tokenherd.preflight.report.table import table


def run(options: Options) -> bool:
    subject = options.subject
    # Nearly all that is allocated lives to the end, so looking for cycles would only cost time.
    gc.disable()
    result = _check(options)
    gc.freeze()  # Python would look once more as it exits.
    if options.fix:
        _print_fix(result, subject)
    elif options.output.is_data:
        print_data(result.verdict, options.output)
    else:
        typer.echo(table(result.verdict, subject, result.objects))
    return result.verdict.allowed


def _check(options: Options) -> Result:
    if options.rbac:
        from tokenherd.cli.preflight.offline import check_offline

        return check_offline(options)
    from tokenherd.cli.preflight.live import check_live

    return check_live(options)


def _print_fix(result: Result, subject: Subject) -> None:
    verdict = result.verdict
    # In the YAML for whoever reviews it, and on the terminal for whoever pipes it on.
    for warning in map(printable, (*verdict.warnings, *broad_grants(verdict.missing))):
        typer.echo(f"# warning: {warning}")
        if not sys.stdout.isatty():
            typer.echo(f"warning: {warning}", err=True)
    if verdict.allowed:
        typer.echo("Nothing is missing, so there is nothing to apply.", err=True)
    else:
        typer.echo(to_yaml(*fix(verdict.missing, subject, result.absent_namespaces)), nl=False)
