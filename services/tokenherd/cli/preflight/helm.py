"""Rendering a chart and reading its installed release, with the user's own helm."""

import os
import subprocess
import tempfile

import msgspec
from msgspec import Struct

from tokenherd.cli.preflight.options import Options
from tokenherd.model.errors import TokenherdError
from tokenherd.model.permissions import Kinds
from tokenherd.model.text.yaml import too_large
from tokenherd.preflight.limits import COMMAND


class HelmFailed(TokenherdError):
    pass


class _Revision(Struct):
    revision: int
    status: str


def installed_release(options: Options, namespace: str) -> tuple[str, bytes] | None:
    """A name for messages, and the manifests that an upgrade would compare the chart with."""
    name = f"helm get manifest {options.release_name}"
    context = [f"--kube-context={options.context}"] if options.context else []
    release = [f"--namespace={namespace}", *context, "--", options.release_name]
    try:
        printed = _helm(f"helm history {options.release_name}", ["history", "-ojson", *release], options)
    except HelmFailed as error:
        if str(error).endswith("release: not found"):
            return None
        raise
    history = msgspec.json.decode(printed, type=list[_Revision])
    if not history or history[-1].status == "uninstalled":
        return None
    # After a failed upgrade, Helm goes by the last revision that worked.
    current = max(history, key=lambda each: (each.status == "deployed", each.revision))
    return name, _helm(name, ["get", "manifest", f"--revision={current.revision}", *release], options)


def render(
    options: Options, namespace: str, kinds: Kinds, kube_version: str, *, is_upgrade: bool
) -> tuple[str, bytes]:
    """A name for messages, and the manifests. The chart sees the capabilities that an install would see."""
    name = f"helm template {options.chart}"
    apis = (f"{version}/{kind}" for version, by_kind in kinds.served.items() for kind in by_kind)
    command = [
        *("template", "--include-crds", "--skip-tests", f"--is-upgrade={is_upgrade}"),
        f"--namespace={namespace}",
        f"--kube-version={kube_version}",
        *(f"--api-versions={api}" for api in (*kinds.served, *apis)),
        *(f"--values={path}" for path in options.values),
        *(f"--set={setting}" for setting in options.settings),
        *("--", options.release_name, options.chart or ""),
    ]
    return name, _helm(name, command, options)


def _helm(name: str, arguments: list[str], options: Options) -> bytes:
    environment = os.environ | ({"KUBECONFIG": options.kubeconfig} if options.kubeconfig else {})
    with tempfile.TemporaryFile() as stderr:
        try:
            helm = subprocess.Popen(
                ["helm", *arguments], stdout=subprocess.PIPE, stderr=stderr, env=environment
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
            stderr.seek(0)
            message = stderr.read().decode(errors="replace").split("Error: ", 1)[-1]
            raise HelmFailed(f"{name} failed: {message.partition('Use --debug')[0].strip()}")
    return manifests
