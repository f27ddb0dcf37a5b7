"""`tokenherd preflight` against one SubjectAccessReview a permission, and how it grows with its input."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import anyio
import msgspec
import yaml

from tokenherd.concurrency import for_each
from tokenherd.kube.access.reviews import AT_ONCE, review
from tokenherd.kube.auth.kubeconfig import load_config
from tokenherd.kube.discovery import read_kinds
from tokenherd.kube.http.transport import Transport
from tokenherd.model.kinds import RBAC_GROUP
from tokenherd.model.permissions import Subject, Verdict
from tokenherd.preflight.input.manifests import read_manifests
from tokenherd.preflight.rbac.objects import Rbac
from tokenherd.preflight.required.permissions import place, required_by
from tokenherd.sandbox import Sandbox

OBJECTS, BINDINGS, NAMESPACES = 2_000, 10_000, 100
GOAL = 5
# A child's peak memory starts from its parent's, so a small process stands between.
MEASURE = """
import resource, subprocess, sys, time
started = time.perf_counter()
status = subprocess.call(sys.argv[1:])
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
sys.exit(status)
"""


def manifests(count):
    """Applications of four objects each."""
    for number in range(count // 4):
        name = f"app-{number}"
        metadata = {"name": name, "namespace": f"team-{number % NAMESPACES}", "labels": {"app": name}}
        container = {
            "name": "app",
            "image": "example.com/app:1",
            "ports": [{"containerPort": 8080}],
            "env": [{"name": f"SETTING_{each}", "value": "on"} for each in range(4)],
            "resources": {"requests": {"cpu": "100m", "memory": "64Mi"}},
        }
        pod = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}}
        for api_version, kind, fields in (
            ("v1", "ServiceAccount", {}),
            ("v1", "ConfigMap", {"data": {"settings": "level: info\nworkers: 4\n"}}),
            ("v1", "Service", {"spec": {"selector": {"app": name}, "ports": [{"port": 80}]}}),
            (
                "apps/v1",
                "Deployment",
                {"spec": {"selector": {"matchLabels": {"app": name}}, "template": pod}},
            ),
        ):
            yield {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def bindings(count):
    """A tenth are cluster-wide. The installer may edit in half of the namespaces."""
    for number in range(count):
        is_ours, is_wide = number < NAMESPACES // 2, number >= count * 0.9
        within = {} if is_wide else {"namespace": f"team-{number % NAMESPACES}"}
        account = "installer" if is_ours else f"other-{number}"
        yield {
            "apiVersion": f"{RBAC_GROUP}/v1",
            "kind": "ClusterRoleBinding" if is_wide else "RoleBinding",
            "metadata": {"name": f"binding-{number}", **within},
            "roleRef": {"apiGroup": RBAC_GROUP, "kind": "ClusterRole", "name": "edit" if is_ours else "view"},
            "subjects": [{"kind": "ServiceAccount", "namespace": "ci", "name": account}],
        }


def write(path, objects):
    path.write_text(yaml.dump_all(objects, Dumper=yaml.CSafeDumper))
    return path


def run_command(*arguments):
    """Its seconds, its peak memory in MB, and its verdict."""
    command = [sys.executable, "-m", "tokenherd", "preflight", "--service-account=ci/installer", "-ojson"]
    done = subprocess.run(
        [sys.executable, "-c", MEASURE, *command, *arguments], capture_output=True, check=False
    )
    if done.returncode != 1:
        sys.exit(f"the command gave status {done.returncode}: {done.stderr.decode()}")
    seconds, kilobytes = map(float, done.stderr.split())
    return seconds, kilobytes / 1024, msgspec.json.decode(done.stdout, type=Verdict)


async def fill(transport):
    async def create(each):
        namespace = each["metadata"].get("namespace")
        root = "/api/v1" if each["kind"] == "Namespace" else f"/apis/{RBAC_GROUP}/v1"
        path = f"{root}{f'/namespaces/{namespace}' if namespace else ''}/{each['kind'].lower()}s"
        await transport.request("POST", path, body=each, timeout=60)

    await for_each(
        ({"kind": "Namespace", "metadata": {"name": f"team-{n}"}} for n in range(NAMESPACES)), create
    )
    await for_each(bindings(BINDINGS), create, 32)


async def compare(sandbox, runs):
    bundle = write(sandbox.folder / "bundle.yaml", manifests(OBJECTS))
    async with Transport(load_config(str(sandbox.kubeconfig))) as transport:
        await fill(transport)
        placed = place(read_manifests([("bundle", bundle.read_bytes())]), "ci", await read_kinds(transport))
        permissions = {permission for permission, _ in required_by(placed, Rbac()).requests}
        ours, theirs = [], []
        for _ in range(runs):
            # The reviews are timed with no start-up and no parsing.
            started = time.perf_counter()
            answers = await review(transport, Subject.of_account("ci", "installer"), permissions)
            theirs.append(time.perf_counter() - started)
            seconds, _, verdict = run_command("-f", bundle, "--kubeconfig", sandbox.kubeconfig)
            ours.append(seconds)
            denied = {permission for permission, answer in answers.items() if not answer.allowed}
            if denied != {each.permission for each in verdict.missing}:
                sys.exit("the command and the reviews disagree")
    print(f"{OBJECTS:,} objects, {BINDINGS:,} bindings: {len(denied):,} of {len(permissions):,} missing")
    for name, times in ((f"reviews, {AT_ONCE} at a time", theirs), ("tokenherd preflight", ours)):
        print(f"  {name:22} {statistics.median(times):6.2f} s  ({min(times):.2f} to {max(times):.2f})")
    return statistics.median(theirs) / statistics.median(ours)


def grow(folder: Path):
    print("With --rbac:")
    for factor in (1, 10):
        bundle = write(folder / "bundle.yaml", manifests(OBJECTS * factor))
        rbac = write(folder / "rbac.yaml", bindings(BINDINGS * factor))
        seconds, megabytes, _ = run_command("-f", bundle, "--rbac", rbac)
        print(f"  {factor:2} times the input {seconds:6.2f} s {megabytes:5.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="how often to time each; the median counts")
    runs = parser.parse_args().runs
    print(f"Filling a sandbox, on {os.cpu_count()} cores", flush=True)
    with Sandbox(nats=False) as sandbox:
        ratio = anyio.run(compare, sandbox, runs)
        print(f"  {ratio:.1f} times as fast; the goal is {GOAL}", flush=True)
        grow(sandbox.folder)
    sys.exit(ratio < GOAL)


if __name__ == "__main__":
    main()
