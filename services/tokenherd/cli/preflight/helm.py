"""Rendering a chart and reading its installed release, with the user's own helm."""

import os
import subprocess
import tempfile

import msgspec
from msgspec import Struct

from tokenherd.cli.preflight.question import Question
from tokenherd.model.errors import TokenherdError
from tokenherd.model.permissions import Kinds
from tokenherd.model.yamltext import too_large
from tokenherd.preflight.limits import COMMAND


class HelmFailed(TokenherdError):
    pass


class _Revision(Struct):
    revision: int
    status: str


def installed_release(question: Question, namespace: str) -> tuple[str, bytes] | None:
    """A name for messages, and the manifests that an upgrade would compare the chart with."""
    name = f"helm get manifest {question.release_name}"
    context = [f"--kube-context={question.context}"] if question.context else []
    release = [f"--namespace={namespace}", *context, "--", question.release_name]
    try:
        printed = _helm(f"helm history {question.release_name}", ["history", "-ojson", *release], question)
    except HelmFailed as error:
        if str(error).endswith("release: not found"):
            return None
        raise
    history = msgspec.json.decode(printed, type=list[_Revision])
    if not history or history[-1].status == "uninstalled":
        return None
    # After a failed upgrade, Helm goes by the last revision that worked.
    current = max(history, key=lambda each: (each.status == "deployed", each.revision))
    return name, _helm(name, ["get", "manifest", f"--revision={current.revision}", *release], question)


def render(
    question: Question, namespace: str, kinds: Kinds, kube_version: str, *, is_upgrade: bool
) -> tuple[str, bytes]:
    """A name for messages, and the manifests. The chart sees the capabilities that an install would see."""
    name = f"helm template {question.chart}"
    apis = (f"{version}/{kind}" for version, by_kind in kinds.served.items() for kind in by_kind)
    command = [
        *("template", "--include-crds", "--skip-tests", f"--is-upgrade={is_upgrade}"),
        f"--namespace={namespace}",
        f"--kube-version={kube_version}",
        *(f"--api-versions={api}" for api in (*kinds.served, *apis)),
        *(f"--values={path}" for path in question.values),
        *(f"--set={setting}" for setting in question.settings),
        *("--", question.release_name, question.chart or ""),
    ]
    return name, _helm(name, command, question)


def _helm(name: str, arguments: list[str], question: Question) -> bytes:
    environment = os.environ | ({"KUBECONFIG": question.kubeconfig} if question.kubeconfig else {})
    with tempfile.TemporaryFile() as complaints:
        try:
            helm = subprocess.Popen(
                ["helm", *arguments], stdout=subprocess.PIPE, stderr=complaints, env=environment
            )
        except OSError as error:
            raise TokenherdError(f"--chart needs helm on PATH: {error.strerror}") from None
        with helm:
            assert helm.stdout
            manifests = helm.stdout.read(COMMAND.size + 1)
            if len(manifests) > COMMAND.size:
                helm.kill()
                raise too_large(name, COMMAND.size)
        if helm.returncode:
            complaints.seek(0)
            said = complaints.read().decode(errors="replace").split("Error: ", 1)[-1]
            raise HelmFailed(f"{name} failed: {said.partition('Use --debug')[0].strip()}")
    return manifests
