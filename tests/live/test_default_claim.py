"""The other tests of crashes shorten the claim. This one leaves it as it ships."""

import time

from tests.support.faults import tripwire
from tests.support.herd import Herd
from tokenherd.model.events import instant_of


def test_a_killed_workers_owner_is_taken_over_within_20_s(sandbox, kube, ns):
    with Herd(kube) as herd, tripwire(sandbox) as wire:
        herd.start("watcher")
        victim = herd.start("reconciler", KUBECONFIG=herd.kubeconfig("reconciler", wire.url, wire.ca_pem))
        wire.arm(lambda request: request.path.endswith("/serviceaccounts"), applied=False)
        herd.declare(f"{ns}/app")
        wire.wait()
        victim.kill()
        killed_at = time.time()
        herd.start("reconciler")

        token = herd.token(f"{ns}/app")

        first_write = next(event for event in herd.audit(ns) if event["what"] == "serviceaccount.created")
        assert instant_of(first_write["time"]).timestamp() - killed_at < 20
        assert kube.accepts(token)
