"""The real planner and writer on the dry run's in-memory cluster, with a clock of its own and no server.

    cluster = Simulation("ci")
    cluster.create("ManagedToken", "ci/app", spec={})
    cluster.settle()
    assert cluster.accepts(cluster.token("ci/app-token"))

Objects are named `name`, `namespace/name` or `cluster:namespace/name`. Nothing happens between calls.
"""

import base64
import copy
import math
from collections import Counter, defaultdict
from contextlib import nullcontext, suppress

from msgspec.structs import replace

from tokenherd.dryrun.in_memory_cluster import InMemoryCluster, as_manifest
from tokenherd.kube.errors import ApiError
from tokenherd.kube.tokens.requests import Minted
from tokenherd.model.bus.journal import JournalState
from tokenherd.model.kinds import KINDS
from tokenherd.model.marks import MARKS
from tokenherd.model.objects import Endpoint, Snapshot
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.secret_keys import tokens_at, with_token
from tokenherd.model.text import versioned_json
from tokenherd.model.text.times import rfc3339
from tokenherd.model.tokens import delivery_in, token_in
from tokenherd.planning import retries
from tokenherd.planning.audit import write_ahead
from tokenherd.planning.context import Inputs
from tokenherd.planning.lookups import GuardFault, KeysWithoutToken, OwnersOfAccount
from tokenherd.planning.observed import ObservedState, is_list
from tokenherd.planning.planner import plan
from tokenherd.reconciler import api_errors
from tokenherd.reconciler.writer import Writer
from tokenherd.sources import SOURCES, enabled, installation_of, owners_in

RESTORE_GRACE = 600
MANAGED = ("ServiceAccount", "Secret", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")


class Stopped(Exception):
    """The worker died here."""


def ref_of(kind, where):
    cluster, _, rest = where.partition(":") if ":" in where.rpartition("/")[0] else (LOCAL, "", where)
    namespace, _, name = rest.rpartition("/")
    return Ref(cluster, kind, namespace, name)


def run(coroutine):
    """For one that never waits."""
    try:
        coroutine.send(None)
    except StopIteration as finished:
        return finished.value
    raise AssertionError("it waited")


class Store(InMemoryCluster):
    """Adds what a dry run can do without: UIDs, preconditions, finalizers, Secret data and tokens."""

    def __init__(self):
        super().__init__()
        self.now = 1_800_000_000.0
        self.data = defaultdict(dict)  # By a Secret's UID, encoded.
        self.finalized = set()  # The UIDs of objects that a finalizer holds.
        self.minted = {}  # By token, which is also its id: the account, its UID, the anchor and the expiry.
        self.longest_lifetime = None
        self._counts = Counter()

    def count(self, key):
        """Each key has its own numbers, so that other objects change no UID."""
        self._counts[key] += 1
        return self._counts[key]

    async def create(self, ref, body):
        if self.objects.get(ref):
            raise ApiError(409, "AlreadyExists", f"{ref} already exists")
        kind, fields = KINDS[ref.kind], {"type": "Opaque"} if ref.kind == "Secret" else {}
        version = kind.api_version() if kind.custom else ""
        blank = Snapshot(
            ref, f"{ref.key}#{self.count(ref)}", "", self.now, api_version=version, fields=fields
        )
        return await self._merge(blank, body)

    async def patch(self, seen, body, subresource=""):
        return await self._merge(self._unchanged(seen), body)

    async def delete(self, seen):
        seen = self._unchanged(seen)
        if seen.uid in self.finalized:
            return await self._merge(
                replace(seen, terminating=True, deleted_at=seen.deleted_at or self.now), {}
            )
        return await super().delete(seen)

    async def token_in(self, secret):
        return token_in(self.data[secret.uid], delivery_in(secret))

    async def with_token(self, secret, keys, token):
        return with_token(self.data[secret.uid], keys, token)

    def keys_without_token(self, lookup):
        found = tokens_at(self.data[self.objects[lookup.secret].uid], dict(lookup.keys))
        return tuple(key for key, token in found.items() if not token)

    async def mint(self, account, account_uid, anchor, lifetime, audiences):
        granted = min(lifetime, self.longest_lifetime or lifetime)
        token = f"token-{anchor.ref.name[-20:]}"
        self.minted[token] = (account, account_uid, anchor, self.now + granted)
        return Minted(token, token, granted, rfc3339(self.now + granted), audiences)

    def _unchanged(self, seen):
        kept = self.objects.get(seen.ref)
        if not kept or (kept.uid, kept.version) != (seen.uid, seen.version):
            raise ApiError(409, "Conflict", f"{seen.ref} has been modified")
        return kept

    async def _merge(self, seen, body):
        if seen.ref.kind == "Secret":
            data = self.data[seen.uid] | body.get("data", {})
            self.data[seen.uid] = {key: value for key, value in data.items() if value is not None}
            body = body | {"data": self.data[seen.uid]}
        if KINDS[seen.ref.kind].custom and (body.keys() - {"metadata", "status"} or not seen.generation):
            seen = replace(seen, generation=seen.generation + 1)
        return await super().patch(seen, body)


class Simulation:
    def __init__(self, *namespaces, sources=tuple(SOURCES)):
        self.store = Store()
        self.sources = enabled(sources)
        self.installation = installation_of("default", self.sources)
        self.endpoints = defaultdict(lambda: Endpoint("https://k8s.example", "a CA"))
        self.unavailable = {}  # A Problem for each cluster that cannot be read.
        self.unlisted = set()  # The addresses of objects that the watcher has yet to list.
        self.refused = {}  # An ApiError for each address that cannot be written.
        # By the type of a question: a function that answers it. Any other question gets None.
        self.answers = {OwnersOfAccount: self._who_names, GuardFault: lambda _: ""}
        self.answers[KeysWithoutToken] = self.store.keys_without_token
        self.skew = 0  # How far the worker's clock is ahead of the API server's.
        self.stop_after = None  # The worker dies after this many more requests to the API server or to NATS.
        self.interrupted = set()  # The owners whose last worker died.
        self.steps, self.events = [], []  # Each step that was tried, and each event once.
        self.plans = {}  # By owner: the last one, which has its problems and when it is due.
        self.journal = {}  # By owner: its memory, and the findings and intents of an unfinished plan.
        for source in self.sources.values():
            if source.kind.custom:
                self.create("CustomResourceDefinition", source.kind.definition)
        for namespace in namespaces:
            self.create("Namespace", namespace)

    # What a user can do and see.

    def get(self, kind, where):
        return self.store.objects.get(ref_of(kind, where))

    def all(self, kind=None):
        return [
            seen for _, seen in sorted(self.store.objects.items()) if seen and kind in (None, seen.ref.kind)
        ]

    def create(self, kind, where, metadata=None, **fields):
        return run(self.store.create(ref_of(kind, where), {"metadata": metadata or {}, **fields}))

    def patch(self, kind, where, metadata=None, **fields):
        return run(self.store.patch(self.get(kind, where), {"metadata": metadata or {}, **fields}))

    def delete(self, kind, where):
        if seen := self.get(kind, where):
            run(self.store.delete(seen))

    def ready(self, where, **spec):
        """Creates a ManagedToken, or merges into its spec, and settles. Returns the token in its Secret."""
        (self.patch if self.get("ManagedToken", where) else self.create)("ManagedToken", where, spec=spec)
        self.settle()
        return self.token(f"{where.partition('/')[0]}/{self.status(where).get('secretName')}")

    def secret(self, where):
        """Its data, decoded."""
        seen = self.get("Secret", where)
        data = self.store.data[seen.uid] if seen else {}
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def token(self, secret):
        return self.secret(secret).get("token")

    def accepts(self, token):
        account, account_uid, anchor, expires_at = self.store.minted[token]
        bound = (
            (self.store.objects.get(account), account_uid),
            (self.store.objects.get(anchor.ref), anchor.uid),
        )
        deleted_at = min(
            (seen.deleted_at for seen, _ in bound if seen and seen.terminating), default=math.inf
        )
        return self.store.now < min(expires_at, deleted_at + 60) and all(
            seen and seen.uid == uid for seen, uid in bound
        )

    def status(self, where, kind="ManagedToken"):
        return self.get(kind, where).fields.get("status", {})

    def condition(self, where, name="Ready", kind="ManagedToken"):
        return next(
            (found for found in self.status(where, kind).get("conditions", ()) if found["type"] == name), {}
        )

    def story(self, since=0):
        return [(event.what, event.data.reason) for event in self.events[since:]]

    def lose_nats(self):
        self.journal.clear()

    def wait(self, seconds):
        """Moves the clock on. Only the owners whose timers fire are reconciled."""
        until = self.store.now + seconds
        while timers := [
            (p.due - self.skew, o) for o, p in self.plans.items() if p.due and p.due - self.skew <= until
        ]:
            due, owner = min(timers)
            self.store.now = max(due, self.store.now + 0.01)
            self.reconcile(owner)
        self.store.now = max(until, self.store.now)

    def settle(self):
        """Reconciles every owner until none writes, with a new worker if one dies. Returns the steps."""
        first = len(self.steps)
        for _ in range(20):
            before = len(self.steps)
            finished = [self.reconcile(owner) for owner in self.owners()]
            if all(finished) and len(self.steps) == before:
                return self.steps[first:]
        raise AssertionError(f"it never comes to rest: {self.steps[-3:]}")

    # What a worker does.

    def owners(self):
        return sorted({*self._marked(), *self.journal})

    def reconcile(self, owner):
        """Returns the last plan, or None if the worker died."""
        with suppress(Stopped):
            planned = self._reconcile(owner)
            self.interrupted.discard(owner)
            return planned
        self.interrupted.add(owner)

    def _reconcile(self, owner):
        observed = ObservedState(self.installation, self.endpoints.__getitem__)
        state, observed_events, pending_writes = self.journal.get(owner, (JournalState(), (), ()))
        state = copy.copy(state)
        self._publish(state, observed_events)
        for write in pending_writes:
            live = self.store.objects.get(write.ref)
            observed.marked.update((write.ref, *write.also))
            if write.verb == "delete" and live and live.uid == write.uid:
                observed.pending_deletes.add(write.ref)
            self._publish(state, write_ahead.recovered_events(write, live) or ())
        observed.marked |= state.objects | self._marked()[owner]
        for _ in range(50):
            planned, inputs = self._plan(owner, observed, state)
            state = copy.copy(planned.state)
            if not (planned.steps or planned.observed_events):
                self.journal[owner], self.plans[owner] = (state, (), ()), planned
                return planned
            self._apply_plan(planned, inputs, state)
        raise AssertionError(f"{owner} is planned for ever: {planned.steps} {planned.observed_events}")

    def _plan(self, owner, observed, state):
        now, plan_id = self.store.now + self.skew, f"{self.store.count((owner, 'plans')):012}"
        inputs = Inputs(
            owner,
            observed,
            state,
            now,
            now,
            plan_id,
            RESTORE_GRACE,
            is_late=owner in self.interrupted,
        )
        while True:
            planned = plan(self.sources[owner.kind], inputs)
            if not observed.incomplete:
                return planned, inputs
            self._read(observed)

    def _read(self, observed):
        desired = observed.to_read_cached | observed.to_read_live | observed.invalidated
        for listed in list(filter(is_list, desired)):
            desired |= {seen.ref for seen in self.all(listed.kind) if seen.ref.cluster == listed.cluster}
        for ref in desired:
            if ref.cluster in self.unavailable:
                observed.mark_unavailable(ref.cluster, self.unavailable[ref.cluster])
            else:
                observed.clock_offsets[ref.cluster] = -self.skew
                observed.saw_live(ref, self.store.objects.get(ref))
        if desired:
            observed.to_look_up.clear()
        for lookup in list(observed.to_look_up):
            observed.answered(lookup, self.answers.get(type(lookup), lambda _: None)(lookup))

    def _apply_plan(self, planned, inputs, state):
        observed_events = [write_ahead.event_for(event, inputs, "") for event in planned.observed_events]
        pending_writes = [write_ahead.pending_write_for(step, inputs, "") for step in planned.steps]
        run(self._request())
        self.journal[inputs.owner] = (
            planned.state,
            observed_events,
            [each for each in pending_writes if each.events],
        )
        self._publish(state, observed_events)
        writer = Writer(lambda _: nullcontext(self.store), inputs.observed, inputs.plan_id, self._request)
        for step, write in zip(planned.steps, pending_writes, strict=True):
            self.steps.append(step)
            if error := self.refused.get(step.ref):
                retries.record_failure(
                    state, step, planned.owner, api_errors.problem_from(error, step), inputs.now
                )
            else:
                self._publish(state, write_ahead.events_of_write(write, run(writer.apply(step))))

    def _publish(self, state, events):
        for event in events:
            run(self._request())
            if all(event.id != other.id for other in self.events):
                self.events.append(event)
            write_ahead.remember(state, event)

    async def _request(self):
        if self.stop_after == 0:
            self.stop_after = None
            raise Stopped
        if self.stop_after:
            self.stop_after -= 1

    def _marked(self):
        """As the watcher's index has it: by owner, the objects whose marks name it."""
        marked = defaultdict(set)
        for seen in self.all():
            for owner in owners_in(seen, self.installation, self.sources):
                if owner.kind in self.sources:
                    marked[owner] |= {seen.ref} - {owner} - self.unlisted
        return marked

    def _who_names(self, lookup):
        owners = (seen for seen in self.all() if seen.ref.kind in self.sources)
        return frozenset(
            seen.ref for seen in owners if lookup.account in self.sources[seen.ref.kind].accounts(seen)
        )


def made_by_tokenherd(cluster):
    ours = (seen for seen in cluster.all() if seen.labels.get("app.kubernetes.io/managed-by") == "tokenherd")
    return [seen for seen in ours if seen.ref.kind in MANAGED and seen.ref.namespace != "tenant"]


def forge(cluster, victim):
    """In the tenant's namespace: a copy of each of the victim's objects, and more, with marks that fit."""
    things = [
        (seen.ref.kind, seen.ref.name, as_manifest(seen), seen)
        for seen in made_by_tokenherd(cluster)
        if seen.ref.namespace and victim in cluster.installation.owners_of(seen)
    ]
    things += [(kind, "default", {"metadata": {}}, None) for kind in MANAGED[:-2]]
    for kind, name, manifest, original in things:
        ref = Ref("local", kind, "tenant", name)
        theirs = cluster.get(kind, ref.short) or cluster.create(kind, ref.short)
        annotations = {
            key: text.replace(original.uid, theirs.uid).replace(f'"{original.ref.namespace}"', '"tenant"')
            for key, text in (original.annotations if original else {}).items()
        }
        annotations[MARKS] = versioned_json.dump(cluster.installation.mark(ref, victim))
        metadata = {"labels": cluster.installation.labels(ref), "annotations": annotations}
        cluster.patch(kind, ref.short, **manifest | {"metadata": metadata})
