"""The faults. Each ends by itself, and returns whether it struck: one that met no request is not counted."""

import signal
import subprocess
import threading
import time
from contextlib import contextmanager

from nats.js.errors import APIError

from tests.chaos.gateway import Trap, is_write
from tests.chaos.network import DIRECTIONS
from tests.chaos.stage import CLAIM_SECONDS, STREAMS
from tests.chaos.tenant import hostile_objects
from tokenherd.sandbox.configuration import ETCD_CLIENTS

PATIENCE = 10  # Seconds that a trap waits for its request.
MOST_SKEW = 30
BETWEEN_OUTAGES = 5
MOST_SECONDS_BEHIND = 25


class Faults:
    def __init__(self, stage):
        self._stage, self._gateway, self._nats = stage, stage.gateway, stage.herd.nats
        self._nats_lock, self._collector_lock = threading.Lock(), threading.Lock()
        self._staleness_lock, self._tenant = threading.Lock(), threading.Lock()

    def deck(self):
        """Each fault, and its weight. Long outages are rare, or no work would be done."""
        return {
            self.reconciler_killed: 12,
            self.watcher_killed: 3,
            self.worker_paused: 12,
            self.nats_leader_steps_down: 4,
            self.nats_leader_killed: 1,
            self.nats_restarted: 1,
            self.nats_wiped: 1,
            self.api_server_restarted: 1,
            self.answered_429: 14,
            self.answered_500: 20,
            self.reply_dropped: 22,
            self.history_compacted: 3,
            self.watch_silenced: 3,
            self.collector_dead: 3,
        }

    def wide_deck(self):
        return self.deck() | {
            self.partitioned: 6,
            self.partitioned_one_way: 6,
            self.watcher_frozen: 1,
            self.api_server_stale: 3,
            self.clock_skewed: 5,
            self.nats_full: 1,
            self.nats_lost_its_tail: 1,
            self.tenant_hostile: 3,
            self.optional_service_killed: 3,
        }

    def upgraded(self, _random):
        self._stage.upgrade()
        return True

    def reconciler_killed(self, random):
        with self._in_a_write(random, "drop", lambda seat: seat.kill()) as (seat, _):
            if seat:
                seat.restart()
            return bool(seat)

    def worker_paused(self, random):
        with self._in_a_write(random, "hold", lambda seat: seat.service.signal(signal.SIGSTOP)) as (
            seat,
            trap,
        ):
            if seat:
                time.sleep(CLAIM_SECONDS * random.uniform(1.2, 3))
                trap.released.set()
                seat.service.signal(signal.SIGCONT)
            return bool(seat)

    def watcher_killed(self, random):
        with (seat := random.choice(self._stage.watchers)).busy:
            seat.restart()
        return True

    def watcher_frozen(self, random):
        """Often for long enough to lose its leases."""
        with (seat := random.choice(self._stage.watchers)).busy:
            seat.service.signal(signal.SIGSTOP)
            time.sleep(random.uniform(5, 18))
            seat.service.signal(signal.SIGCONT)
        return True

    def partitioned(self, random, directions=DIRECTIONS):
        """One service, from NATS or from one cluster."""
        seat = random.choice(self._stage.seats)
        with seat.busy, random.choice(list(seat.links.values())).cut(directions):
            time.sleep(random.uniform(2, 14))
        return True

    def partitioned_one_way(self, random):
        return self.partitioned(random, [random.choice(DIRECTIONS)])

    def api_server_stale(self, random):
        with self._staleness_lock:
            self._gateway.is_stale = True
            time.sleep(random.uniform(2, 6))
            self._gateway.is_stale = False
        return True

    def clock_skewed(self, random):
        with (seat := random.choice(self._stage.seats)).busy:
            seat.set_clock(random.uniform(-MOST_SKEW, MOST_SKEW))
            time.sleep(random.uniform(3, 8))
            seat.set_clock(0)
        return not self._stage.is_upgrading

    def tenant_hostile(self, random):
        if self._stage.is_upgrading:  # The first release does not outlive it.
            return False
        with self._tenant, hostile_objects(self._stage, random):
            time.sleep(random.uniform(2, 5))
        return True

    def optional_service_killed(self, random):
        if services := self._stage.optional_services:
            services.restart_one(random)
        return bool(services)

    def nats_full(self, random):
        async def is_refused(js):
            try:
                await js.publish("tokenherd.journal.probe", b"{}")
            except APIError as refusal:
                assert refusal.err_code == 10002, refusal
            else:
                raise AssertionError("NATS still has room")

        with self._outage():
            self._nats.limit_store(1)
            try:
                self._stage.on_the_bus(lambda: self._stage.herd.bus.call(is_refused), "a full store")
                time.sleep(random.uniform(2, 6))
            finally:
                self._nats.limit_store(-1)
            self._wait_for_nats()
        return True

    def nats_lost_its_tail(self, random):
        with self._outage():
            self._nats.copy_stores()
            time.sleep(random.uniform(2, 6))
            self._stage.wipe_the_bus()
            self._wait_for_nats()
        return True

    def nats_leader_steps_down(self, random):
        subject = f"$JS.API.STREAM.LEADER.STEPDOWN.{random.choice(STREAMS)}"

        async def step_down(js):
            assert b'"success":true' in (await js._nc.request(subject, timeout=2)).data

        with self._nats_lock:
            self._stage.on_the_bus(lambda: self._stage.herd.bus.call(step_down), "a leader to step down")
        return True

    def nats_leader_killed(self, random):
        stream = random.choice(STREAMS)
        with self._outage():
            self._nats.kill(self._leader_of(stream))
            self._leader_of(stream)
            self._nats.start()
            self._wait_for_nats()
        return True

    def nats_restarted(self, _random):
        with self._outage():
            self._nats.restart()
            self._wait_for_nats()
        return True

    def nats_wiped(self, _random):
        with self._outage():
            self._stage.wipe_the_bus()
            self._wait_for_nats()
        return True

    def api_server_restarted(self, _random):
        with self._stage.api_is_up:
            began = time.time()
            self._stage.sandbox.stop_apiserver()
            self._stage.sandbox.start_apiserver()
            self._stage.wait_for_the_api()
            self._stage.outages.append((began, time.time()))
        return True

    def answered_429(self, random):
        return self._strikes(Trap(random.choice([is_write, _any]), answer=429))

    def answered_500(self, random):
        return self._strikes(Trap(random.choice([is_write, _any]), random.random() < 0.5, answer=500))

    def reply_dropped(self, _random):
        return self._strikes(Trap(is_write, applied=True, answer="drop"))

    def history_compacted(self, _random):
        sandbox = self._stage.sandbox
        with self._stage.api_is_up:
            revision = self._stage.witness.catch_up()
            command = [sandbox.tools.bin / "etcdctl", f"--endpoints={ETCD_CLIENTS}", "compact", str(revision)]
            subprocess.run(command, cwd=sandbox.folder, env={}, check=True, capture_output=True, timeout=30)
        self._gateway.cut_watches()
        return True

    def watch_silenced(self, random):
        watches = sorted(self._gateway.watches.copy(), key=lambda watch: watch.path)
        if watches:
            random.choice(watches).silent = True
        return bool(watches)

    def collector_dead(self, random):
        with self._collector_lock:
            self._stage.collector.kill()
            time.sleep(random.uniform(5, 10))  # Spans are exported every 5 s.
            self._stage.collector.start()
        return True

    @contextmanager
    def _outage(self):
        """Of NATS. In a wide run the next must wait a little, or they would leave no time for work."""
        with self._nats_lock:
            began = time.time()
            yield
            self._stage.outages.append((began, time.time()))
            time.sleep(BETWEEN_OUTAGES if self._stage.wide else 0)

    def _strikes(self, trap):
        self._gateway.lay(trap)
        return trap.sprung.wait(PATIENCE) or (not self._gateway.withdraw(trap) and trap.sprung.wait(60))

    @contextmanager
    def _in_a_write(self, random, answer, hit):
        """Hits a reconciler just before or after a write. Yields its seat, or None if none wrote."""
        victims = []

        def choose(request):
            seats = (seat for seat in self._stage.reconcilers if is_write(request) and seat.sent(request))
            victims.extend(seat for seat in seats if seat.busy.acquire(blocking=False))
            return victims

        trap = Trap(choose, random.random() < 0.5, answer, lambda _: hit(victims[0]))
        try:
            yield (victims[0] if self._strikes(trap) else None), trap
        finally:
            for seat in victims:
                seat.busy.release()

    def _leader_of(self, stream, *, whole=False):
        restart_at = time.monotonic() + MOST_SECONDS_BEHIND

        def leader():
            nonlocal restart_at
            if whole and time.monotonic() > restart_at:
                # NATS 2.10 can leave a replica behind, or refuse to place one, until it is restarted.
                print(f"restarting NATS, in which {stream} still lacks a replica", flush=True)
                self._nats.restart()
                restart_at = time.monotonic() + MOST_SECONDS_BEHIND
            cluster = self._stage.herd.bus.stream(stream).cluster
            assert cluster and cluster.leader, f"{stream} has no leader"
            assert not whole or [peer.current for peer in cluster.replicas or ()] == [True, True], cluster
            return cluster.leader

        return self._stage.on_the_bus(leader, f"the replicas of {stream}")

    def _wait_for_nats(self):
        """Three replicas are meant to outlive the loss of one, so the next fault waits for all three."""
        for stream in STREAMS:
            self._leader_of(stream, whole=True)


def _any(_request):
    return True
