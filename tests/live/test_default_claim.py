"""The other tests of crashes shorten the claim. This one leaves it as it ships."""

import time
from pathlib import Path

import pytest

from tests.support.faults import tripwire
from tests.support.herd import Herd
from tokenherd.model.events.types import instant_of


@pytest.mark.slow
def test_a_killed_workers_owner_is_taken_over_within_20_s(sandbox, kube, ns):
    with Herd(kube) as herd, tripwire(sandbox) as wire:
        herd.start("watcher")
        workers, senders = {}, []
        for _ in range(2):
            kubeconfig = Path(herd.kubeconfig("reconciler", wire.url, wire.ca_pem))
            workers[kubeconfig.read_text()] = herd.start("reconciler", KUBECONFIG=kubeconfig)

        def first_write(request):
            senders.append(request.headers["Authorization"].removeprefix("Bearer "))
            return True

        wire.arm(first_write, applied=False)
        herd.declare(f"{ns}/app")
        wire.wait()
        next(worker for kubeconfig, worker in workers.items() if senders[0] in kubeconfig).kill()
        killed_at = time.time()

        token = herd.token(f"{ns}/app")

        created = next(event for event in herd.audit(ns) if event["what"] == "serviceaccount.created")
        assert instant_of(created["time"]).timestamp() - killed_at < 20
        assert kube.accepts(token)
