"""The Helm chart, rendered by the real helm."""

import json
import os
import subprocess
from pathlib import Path

import yaml

from tokenherd.sandbox.tools import ensure_helm

CHART = Path(__file__).parents[2] / "deploy/chart"


def helm(*arguments, values=None, kubeconfig=os.devnull):
    command = [ensure_helm(), *arguments, *(() if values is None else ("--values=-",))]
    environment = os.environ | {"KUBECONFIG": str(kubeconfig)}
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True, env=environment)


def release(kube, *arguments, values=None):
    done = helm(*arguments, "--namespace=tokenherd", values=values, kubeconfig=kube.sandbox.kubeconfig)
    assert done.returncode == 0, done.stderr


def install(kube, **values):
    """Returns the workloads that it made, and what they mount."""
    release(kube, "upgrade", "--install", "--create-namespace", "tokenherd", CHART, values=values)
    kinds = "deployments,statefulsets,secrets,configmaps"
    return json.loads(kube.kubectl("get", kinds, "-ntokenherd", "-ojson").stdout)["items"]


def render(release="tokenherd", namespace="tokenherd", only=None, **values):
    shown = (f"--show-only=templates/{only}",) if only else ()
    done = helm("template", release, CHART, "--namespace", namespace, *shown, values=values)
    assert done.returncode == 0, done.stderr
    return list(filter(None, yaml.load_all(done.stdout, yaml.CSafeLoader)))


def pick(manifests, kind, name_ends=""):
    (found,) = (m for m in manifests if m["kind"] == kind and m["metadata"]["name"].endswith(name_ends))
    return found
