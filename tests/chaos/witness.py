"""Every version of every object, from watches of the API server that no fault touches but its restart."""

import json
import secrets
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

import requests

from tests.support.kube import MANAGED_KINDS, RBAC, Kube
from tests.support.waiting import eventually

KINDS = ("ManagedToken", *MANAGED_KINDS)
HOSTILE = "hostile"  # What is in this namespace only looks like tokenherd's.
_ROLE_REF = {"roleRef": {"apiGroup": RBAC.partition("/")[0], "kind": "ClusterRole", "name": "view"}}
_MARKER_FIELDS = {
    "ManagedToken": {"spec": {"disabled": True, "serviceAccount": {"create": False}}},  # It asks for nothing.
    "RoleBinding": _ROLE_REF,
    "ClusterRoleBinding": _ROLE_REF,
}


class PatientKube(Kube):
    """As a user would, it tries a write again while the admission webhook is down."""

    def call(self, *arguments, **options):
        deadline = time.monotonic() + 90
        while True:
            try:
                return super().call(*arguments, **options)
            except AssertionError as refusal:
                if "webhook" not in str(refusal) or time.monotonic() > deadline:
                    raise
            time.sleep(0.2)


def is_the_tenants(item):
    return item["metadata"].get("namespace") == HOSTILE


@dataclass(frozen=True)
class Version:
    revision: int  # All kinds share one etcd, so this orders them all.
    seen_at: float
    change: str
    kind: str
    object: dict


class Witness:
    """It needs an API server without a watch cache: only etcd's history outlives a restart."""

    def __init__(self, sandbox):
        self._sandbox = sandbox
        self._versions, self._gaps = [], []
        self._reached = {}
        self._over = threading.Event()

    def __enter__(self):
        kube = Kube(self._sandbox)
        for kind in KINDS:
            self._reached[kind] = int(kube.call("GET", kube.path(kind))["metadata"]["resourceVersion"])
            threading.Thread(target=self._follow, args=(kind,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._over.set()

    def history(self):
        self.catch_up()
        assert not self._gaps, f"the witness missed a part of the history: {self._gaps[0]}"
        return sorted(self._versions, key=lambda version: version.revision)

    def catch_up(self):
        """Returns a revision up to which it has seen everything. A quiet watch moves only with a write."""
        kube, marked = PatientKube(self._sandbox), {}
        for kind in KINDS:
            name = f"marker-{secrets.token_hex(4)}"
            where = name if kind.startswith("Cluster") else f"default/{name}"
            fields = _MARKER_FIELDS.get(kind, {})
            marked[kind] = int(kube.create(kind, where, **fields)["metadata"]["resourceVersion"])
            kube.delete(kind, where)
        eventually(lambda: self._gaps or all(self._reached[k] > marked[k] for k in KINDS), "the witness")
        return min(marked.values())

    def _follow(self, kind):
        kube = Kube(self._sandbox)
        while not self._over.wait(0.1):
            params = {"watch": 1, "resourceVersion": self._reached[kind], "timeoutSeconds": 20}
            with (
                suppress(OSError, requests.RequestException),
                kube.http.get(self._sandbox.server + kube.path(kind), params=params, stream=True) as watch,
            ):
                for line in watch.iter_lines(chunk_size=None) if watch.ok else ():
                    self._record(kind, json.loads(line))

    def _record(self, kind, event):
        found = event["object"]
        if event["type"] == "ERROR":
            self._gaps += [f"{kind}: {found['message']}"] if found["code"] == 410 else []
            return
        found["metadata"].pop("managedFields", None)
        revision = int(found["metadata"]["resourceVersion"])
        if not is_the_tenants(found):
            self._versions.append(Version(revision, time.time(), event["type"], kind, found))
        self._reached[kind] = revision
