"""Prints what `adopt` and `retire` found, and what to do next."""

from collections.abc import Iterator

import typer

from tokenherd.cli.adopt.adoption import CAN_RESTART, Adoption, manifest_of
from tokenherd.cli.adopt.retirement import Retirement
from tokenherd.cli.options import Format
from tokenherd.cli.output import Styled, print_data, print_line, warn
from tokenherd.model.marks import PRIVILEGED
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.text.yaml import to_yaml

# Of tools that apply a Secret from a source of their own.
_APPLIED_BY = {
    "kustomize.toolkit.fluxcd.io/name": "Flux",
    "argocd.argoproj.io/instance": "Argo CD",
    "argocd.argoproj.io/tracking-id": "Argo CD",
    "reflector.v1.k8s.emberstack.com/reflects": "Reflector",
}


def print_adoption(adoption: Adoption, output: Format) -> None:
    """The manifest goes to standard output, and all else to standard error."""
    if output is Format.JSON:
        print_data(manifest_of(adoption), output)
    else:
        typer.echo(to_yaml(manifest_of(adoption)), nl=False)
        if adoption.candidates and not adoption.restart:
            typer.echo("  # restart:")
            for use in adoption.candidates:
                typer.echo(f"  # - {{kind: {use.kind}, name: {use.name}}}")
    for note in _notes(adoption):
        print_line(note, err=True)
    for warning in _warnings(adoption):
        warn(warning)


def _notes(adoption: Adoption) -> Iterator[str]:
    token, restart = adoption.token, adoption.restart
    yield f"Once this is applied, tokenherd keeps a token of {token.account} in: {', '.join(adoption.keys)}."
    yield "Each new token expires, so whatever reads the Secret must read it again, or be restarted."
    for use in adoption.uses:
        if use in restart:
            yield f"  {use}, and is under restart."
        elif use.kind in CAN_RESTART:
            how = f", which has room for only {len(restart)}" if restart else " (add --restart)"
            yield f"  {use}: a candidate for restart{how}."
        else:
            yield f"  {use}, and cannot be restarted by tokenherd."
    yield "Deleting the ManagedToken kills the new token, and does not bring the old one back."
    if token.state != "dead" and token.legacy and token.bound_to:
        there = "" if token.cluster == LOCAL else f", on the cluster {token.cluster}"
        retire = f"tokenherd retire {token.bound_to.name} -n {token.bound_to.namespace}"
        yield f"The old token works until you end it{there}: {retire}"
    elif token.state != "dead" and token.expires_at:
        yield f"The old token works until {token.expires_at}."


def _warnings(adoption: Adoption) -> Iterator[str]:
    meta, token = adoption.secret, adoption.token
    if adoption.lacks_account:
        yield f"{token.account} is gone, so the Secret keeps its dead token until you make that again"
    elif token.state == "dead":
        yield f"the present token is dead, and the Secret's readers will get one that works. {token.message}"
    if adoption.lacks_label:
        label = f"kubectl label namespace {meta.namespace} {PRIVILEGED}=true"
        yield f"the account is outside the Secret's namespace, which the guard allows only after: {label}"
    marked = {*(meta.labels or ()), *(meta.annotations or ())}
    for tool in dict.fromkeys(tool for key, tool in _APPLIED_BY.items() if key in marked):
        yield f"{tool} applies this Secret, and will put the old token back unless it is told not to"
    for place in token.found_in:
        if place.annotation:
            remove = f"kubectl annotate secret {meta.name} -n {meta.namespace} {place.key}-"
            yield f"the old token stays in an annotation. Remove it with: {remove}"
        elif place.key not in adoption.keys:
            yield f"the old token stays in the key {place.key}"
    yield from (f"not checked: {gap}" for gap in adoption.gaps)


def print_retirement(result: Retirement, ref: Ref) -> None:
    token = f"The token of {ref}"
    if result.outcome == "unchanged":
        tried = f" It was last presented on {result.last_used}." if result.last_used else ""
        since = f"has been retired since {result.invalid_since}" if result.invalid_since else "is not retired"
        print_line(f"{token} {since}.{tried}")
    elif result.outcome == "refused":
        print_line(Styled(f"{token} is not retired, since it may still be needed:", "red"))
        _print_doubts(result)
        adopt = "Replace a Secret's copy with `tokenherd adopt`. " if result.copies else ""
        print_line(f"{adopt}--force retires it all the same, and --undo revives it.")
    else:
        forced = ", in spite of this:" if result.obstacles or result.skipped else "."
        print_line(
            Styled(f"{token} {'would be' if result.dry_run else 'is'} {result.outcome}{forced}", "green")
        )
    if result.outcome == "retired":
        _print_doubts(result)
        if not result.dry_run:
            print_line("The API server refuses it within about 10 s.")
            print_line(f"To revive it:       tokenherd retire {ref.name} -n {ref.namespace} --undo")
            print_line(f"To end it for good: kubectl delete secret {ref.name} -n {ref.namespace}")


def _print_doubts(result: Retirement) -> None:
    for doubt in (*result.obstacles, *(f"Not searched: {gap}." for gap in result.skipped)):
        print_line(f"  {doubt}")
    if not (result.used_lately and result.use.last_used):
        print_line(Styled(f"By the audit log: {result.use}.", "dim"))
