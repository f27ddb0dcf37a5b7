"""Killing the worker at each boundary between two steps of a plan, one by one."""

from collections import Counter
from itertools import count, product

from tests.chaos.checker import differences, wait_to_converge
from tests.chaos.gateway import Trap, is_write
from tests.chaos.workload import BINDINGS, rules
from tests.support.waiting import eventually

SPEC = {"rules": rules("get"), "bindings": [BINDINGS[0]], "token": {"overlap": "0s"}}
PLANS = {
    "creation": lambda stage, where: stage.herd.declare(where, **SPEC),
    "edit": lambda stage, where: stage.herd.edit(where, rules=rules("list"), bindings=[BINDINGS[2]]),
    "rotation": lambda stage, where: stage.herd.edit(where, token={"lifetime": "1h"}),
    "healing": lambda stage, where: stage.delete("ServiceAccount", where),
    "removal": lambda stage, where: stage.kube.delete("ManagedToken", where),
}


def sweep(stage):
    """Before and after each write of each plan. Returns how many kills each plan took."""
    kills = Counter()
    for plan, applied in product(PLANS, (False, True)):
        for write in count():
            if not kill_at(stage, plan, write, applied=applied):
                break
            kills[f"killed in {plan}"] += 1
    return kills


def kill_at(stage, plan, write, *, applied):
    """On an owner of its own. False if the plan has no such write."""
    where, writes, victims = f"{stage.kube.namespace()}/app", count(), []
    if plan != "creation":
        stage.herd.ready(where, **SPEC)
        stage.herd.settle()

    def kill(request):
        victims.extend(seat for seat in stage.reconcilers if seat.sent(request))
        victims[0].kill()

    trap = stage.gateway.lay(Trap(lambda r: is_write(r) and next(writes) == write, applied, "drop", kill))
    PLANS[plan](stage, where)
    eventually(
        lambda: trap.sprung.is_set() or not any(differences(stage.kube)), "the write, or the plan's end"
    )
    if stage.gateway.withdraw(trap):
        stage.herd.settle()
        return False
    trap.sprung.wait()
    victims[0].restart()
    victims[0].wait_until_serving()
    wait_to_converge(stage)
    stage.herd.settle()
    stage.kube.delete("ManagedToken", where)  # Few owners keep each look at the cluster short.
    wait_to_converge(stage)
    return True
