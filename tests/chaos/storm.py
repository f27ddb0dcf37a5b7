"""The seeded run: faults that overlap, while the workload goes on."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from random import Random

from tests.chaos.faults import Faults
from tests.chaos.workload import OWNERS, Workload

AT_ONCE = 6
SECONDS_BETWEEN_FAULTS = 0.6
SECONDS_BETWEEN_ACTIONS = 0.25
MOST_SECONDS_A_FAULT = 15


def storm(stage, seed, count):
    """Returns how often each fault struck, and what the workload did."""
    workload, struck, calm = Workload(stage, Random(f"workload {seed}")), Counter(), threading.Event()
    deadline = time.monotonic() + 120 + count * MOST_SECONDS_A_FAULT
    free = threading.Semaphore(AT_ONCE)

    def work():
        while not calm.wait(SECONDS_BETWEEN_ACTIONS):
            workload.act()

    def inject(fault, random):
        try:
            while not (calm.is_set() or fault(random)):
                assert time.monotonic() < deadline, f"{fault.__name__} found nothing to strike"
                time.sleep(SECONDS_BETWEEN_FAULTS)
            struck[fault.__name__.replace("_", " ")] += 1
            if struck.total() % 25 == 0:
                print(f"{struck.total()} faults", flush=True)
        except BaseException:
            calm.set()
            raise
        finally:
            free.release()

    for _ in range(OWNERS):
        workload.act()
    with ThreadPoolExecutor(AT_ONCE + 1) as threads:
        working, injecting = threads.submit(work), []
        working.add_done_callback(lambda _: calm.set())
        try:
            for number, fault in enumerate(_faults_for(stage, Random(seed), count)):
                free.acquire()
                if calm.wait(SECONDS_BETWEEN_FAULTS):
                    break
                injecting.append(threads.submit(inject, fault, Random(f"{seed} {number}")))
            for injection in injecting:
                injection.result()
        finally:
            calm.set()
        working.result()
    return struck, workload.done


def _faults_for(stage, random, count):
    faults = Faults(stage)
    if not stage.old_release:
        return _deal(faults.wide_deck() if stage.wide else faults.deck(), random, count)
    before = count // 10
    return [
        *_deal(faults.deck(), random, before),
        faults.upgraded,
        *_deal(faults.wide_deck(), random, count - before - 1),
    ]


def _deal(deck, random, count):
    """Each kind once, as far as the count allows, and the rest by weight."""
    cards = [fault for fault, weight in deck.items() for _ in range(weight)]
    hand = list(deck)
    while len(hand) < count:
        hand += random.sample(cards, len(cards))
    return random.sample(hand[:count], count)
