"""`tokenherd scan -A` against `kubectl get secrets -A -o json`, and how its memory grows with the Secrets."""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
from itertools import pairwise

import anyio
import yaml

from benchmarks.preflight import MEASURE, manifests
from tests.support import holders
from tests.support.kube import Kube
from tokenherd.concurrency import for_each, in_batches
from tokenherd.kube.auth.kubeconfig import load_config
from tokenherd.kube.http.transport import Transport
from tokenherd.sandbox import Sandbox
from tokenherd.sandbox.certificates import Authority

NAMESPACES, TOKENS = 50, 200
GOAL = 1.5
MEMORY_GOAL = 1.25  # Of the largest size to the smallest. Both have the same tokens.
FORMS = (
    holders.argo_cluster,
    holders.flux_kubeconfig,
    holders.istio_remote,
    holders.pull_secret,
    lambda token: holders.helm_release("app", f"token: {token}\n"),
)


def others():
    """Of 20 Secrets without a token, one is a Helm release, three are certificates and 16 passwords."""
    chance, (certificate, key) = random.Random(1), Authority().issue_for_server()
    documents = [yaml.safe_dump(each) for each in manifests(120)]
    release = holders.helm_release("app", "---\n".join(documents), documents)
    tls = holders.secret(type="kubernetes.io/tls", **{"tls.crt": certificate, "tls.key": key})
    passwords = [holders.secret(username="app", password=chance.randbytes(16).hex()) for _ in range(16)]
    return [release, tls, tls, tls, *passwords]


async def fill(sandbox, numbers, with_tokens):
    usual = others()

    async def create(number):
        body = with_tokens[number] if number < len(with_tokens) else usual[number % len(usual)]
        body = body | {"metadata": body["metadata"] | {"name": f"secret-{number}"}}
        # Each namespace gets every form.
        path = f"/api/v1/namespaces/team-{number // len(usual) % NAMESPACES}/secrets"
        await transport.request("POST", path, body=body, timeout=60)

    async with Transport(load_config(str(sandbox.kubeconfig))) as transport:
        for batch in in_batches(numbers, 5000):
            await for_each(batch, create, 32)


def measure(sandbox, *command):
    """Its seconds and its peak memory in MB. Its output is left in a file."""
    with (sandbox.folder / "output").open("wb") as output:
        done = subprocess.run(
            [sys.executable, "-c", MEASURE, *command, "-A", "-ojson", "--kubeconfig", sandbox.kubeconfig],
            stdout=output,
            stderr=subprocess.PIPE,
            env=os.environ | {"KUBECACHEDIR": str(sandbox.folder / "kubectl-cache")},
            check=False,
        )
    if done.returncode:
        sys.exit(f"{command[0]} gave status {done.returncode}: {done.stderr.decode()}")
    seconds, kilobytes = map(float, done.stderr.split())
    return seconds, kilobytes / 1024


def compare(sandbox, size, runs):
    ours, theirs = [], []
    for _ in range(runs):
        ours.append(measure(sandbox, sys.executable, "-m", "tokenherd", "scan"))
        report = json.loads((sandbox.folder / "output").read_bytes())
        if ([each["state"] for each in report["tokens"]], report["searched"]["Secret"]) != (
            ["alive"] * TOKENS,
            size,
        ):
            sys.exit("the scan did not find just what is there")
        theirs.append(measure(sandbox, sandbox.tools.kubectl, "get", "secrets"))
    (seconds, memory), (their_seconds, their_memory) = (
        map(statistics.median, zip(*each, strict=True)) for each in (ours, theirs)
    )
    print(
        f"{size:7,} Secrets, {(sandbox.folder / 'output').stat().st_size / 2**20:4.0f} MB as JSON: "
        f"scan {seconds:5.2f} s {memory:4.0f} MB, kubectl {their_seconds:5.2f} s {their_memory:5.0f} MB, "
        f"{seconds / their_seconds:.2f} times its time",
        flush=True,
    )
    return seconds / their_seconds, memory


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[5_000, 50_000], help="how many Secrets")
    parser.add_argument("--runs", type=int, default=3, help="of each, for the median; over 10,000 Secrets, 1")
    arguments = parser.parse_args()
    print(f"Filling a sandbox, on {os.cpu_count()} cores. The goal is {GOAL} times at most.", flush=True)
    with Sandbox(nats=False, controller_manager=False) as sandbox:
        kube, with_tokens, results = Kube(sandbox), [], []
        for number in range(NAMESPACES):
            kube.create("Namespace", f"team-{number}")
        for number in range(TOKENS):
            kube.create("ServiceAccount", account := f"team-{number % NAMESPACES}/bot-{number}")
            with_tokens.append(FORMS[number % len(FORMS)](kube.mint(account)))
        for before, size in pairwise([0, *sorted(arguments.sizes)]):
            anyio.run(fill, sandbox, range(before, size), with_tokens)
            results.append(compare(sandbox, size, arguments.runs if size <= 10_000 else 1))
    growth = results[-1][1] / results[0][1]
    print(f"The scan's memory grew {growth:.2f} times; the goal is {MEMORY_GOAL} at most.")
    sys.exit(growth > MEMORY_GOAL or any(ratio > GOAL for ratio, _ in results))


if __name__ == "__main__":
    main()
