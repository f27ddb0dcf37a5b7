"""How long the admission webhook takes to answer, beside the API server making the same objects directly."""

import argparse
import json
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from tests.support.guard import Author, wait_until_allowed
from tests.support.herd import Herd, install
from tests.support.kube import Kube
from tests.support.preflight import account, binding, rule
from tests.support.webhook import Webhook, post, review_of, user
from tokenherd.sandbox import Sandbox

GOAL_MS = 50
NAMESPACES = 30
RULES = [rule("get list watch", "pods pods/log services"), rule("get patch", "deployments", ["apps"])]
HELD = {"rules": RULES, "bindings": [{"clusterRole": "edit"}]}
NOT_HELD = {"rules": [*RULES, rule("get", "nodes")], "bindings": [{"clusterRole": "cluster-admin"}]}


def fill(kube, count):
    """Half are in the author's own namespace, and those are the ones that each answer must go through."""
    for number in range(NAMESPACES):
        kube.create("Namespace", f"team-{number}")
    others = (
        binding(f"b{n}", "view", account("ci", f"a{n}"), namespace=f"team-{n % 2 and n % NAMESPACES}")
        for n in range(count - 1)
    )
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda body: post(kube, body), others))
    post(kube, binding("admin", "admin", user("author"), namespace="team-0"))
    wait_until_allowed(kube, "author", "team-0", "create", "managedtokens.tokenherd.io")


def trials(kube, webhook):
    author = Author(kube, "author")
    held, not_held = (review_of("author", (), "team-0/app", spec) for spec in (HELD, NOT_HELD))

    def answer(step, body, allowed):
        reply = webhook.http.request("POST", f"{webhook.url}/{step}", body=body)
        assert json.loads(reply.data)["response"]["allowed"] == allowed, reply.data

    def write(*objects):
        for kind, fields in objects:
            refusal = author.create(kind, "team-0/app", dry_run=True, **fields)
            assert not refusal, refusal

    bound = {key: binding("app", "edit", account("team-0", "app"))[key] for key in ("roleRef", "subjects")}
    return {
        "webhook: allow": lambda: answer("validate", held, True),
        "webhook: refuse": lambda: answer("validate", not_held, False),
        "webhook: record the author": lambda: answer("mutate", held, True),
        "API server: the ManagedToken": lambda: write(("ManagedToken", {"spec": HELD})),
        "API server: Role and binding": lambda: write(("Role", {"rules": RULES}), ("RoleBinding", bound)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bindings", type=int, default=3_000)
    parser.add_argument("--requests", type=int, default=500, help="of each kind, one at a time")
    asked = parser.parse_args()
    with Sandbox(nats=False) as sandbox:
        install(kube := Kube(sandbox))
        fill(kube, asked.bindings)
        with Herd(kube) as herd, Webhook(herd) as webhook:
            calls = trials(kube, webhook)
            times = {name: [] for name in calls}
            for _ in range(asked.requests):
                for name, call in calls.items():
                    began = time.perf_counter()
                    call()
                    times[name].append(1000 * (time.perf_counter() - began))
            memory = psutil.Process(webhook.process.pid).memory_info().rss
    p99 = {name: statistics.quantiles(each, n=100)[98] for name, each in times.items()}
    print(f"{'ms':36}{'p50':>8}{'p99':>8}")
    for name, each in times.items():
        print(f"{name:36}{statistics.median(each):8.1f}{p99[name]:8.1f}")
    worst = max(value for name, value in p99.items() if name.startswith("webhook"))
    print(f"The webhook's worst p99 is {worst:.1f} ms; the goal is {GOAL_MS}. It uses {memory >> 20} MiB.")
    return worst > GOAL_MS


if __name__ == "__main__":
    sys.exit(main())
