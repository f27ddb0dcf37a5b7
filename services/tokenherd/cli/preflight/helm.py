"""Rendering a chart with the user's own helm, client-only."""

import subprocess
import tempfile

from tokenherd.cli.preflight.question import Question
from tokenherd.model.errors import TokenherdError
from tokenherd.model.permissions import Kinds
from tokenherd.preflight.documents import MAX_BYTES, too_large


def render(question: Question, namespace: str, kinds: Kinds, kube_version: str) -> tuple[str, bytes]:
    """A name for messages, and the manifests. The chart sees the capabilities that an install would see."""
    name = f"helm template {question.chart}"
    apis = (f"{version}/{kind}" for version, by_kind in kinds.served.items() for kind in by_kind)
    command = [
        *("helm", "template", "--include-crds", "--skip-tests"),
        f"--namespace={namespace}",
        f"--kube-version={kube_version}",
        *(f"--api-versions={api}" for api in (*kinds.served, *apis)),
        *(f"--values={path}" for path in question.values),
        *(f"--set={setting}" for setting in question.settings),
        *("--", question.release_name, question.chart or ""),
    ]
    with tempfile.TemporaryFile() as complaints:
        try:
            helm = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=complaints)
        except OSError as error:
            raise TokenherdError(f"--chart needs helm on PATH: {error.strerror}") from None
        with helm:
            assert helm.stdout
            manifests = helm.stdout.read(MAX_BYTES + 1)
            if len(manifests) > MAX_BYTES:
                helm.kill()
                raise too_large(name)
        if helm.returncode:
            complaints.seek(0)
            said = complaints.read().decode(errors="replace").split("Error: ", 1)[-1]
            raise TokenherdError(f"{name} failed: {said.partition('Use --debug')[0].strip()}")
    return name, manifests
