"""Ways to make the real API server refuse, stall or age things."""

import asyncio
import json
import threading
from contextlib import contextmanager

from aiohttp import web
from anyio.from_thread import start_blocking_portal

from tests.support.kube import name_of
from tests.support.proxies import reverse_proxy
from tests.support.waiting import eventually


@contextmanager
def refusing(kube, namespace, resource, when="true", operations=("CREATE", "UPDATE"), group="*"):
    """An admission policy that forbids these writes in the namespace."""
    name = f"refuse-{namespace}"
    rules = [
        {"apiGroups": [group], "apiVersions": ["*"], "operations": list(operations), "resources": [resource]},
        {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]},
    ]
    refused = f"request.resource.resource == 'configmaps' ? object.metadata.name == 'probe' : ({when})"
    kube.create(
        "ValidatingAdmissionPolicy",
        name,
        spec={
            "matchConstraints": {
                "resourceRules": rules,
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            },
            "validations": [{"expression": f"!({refused})", "message": "not today", "reason": "Forbidden"}],
        },
    )
    kube.create(
        "ValidatingAdmissionPolicyBinding", name, spec={"policyName": name, "validationActions": ["Deny"]}
    )

    def probe_passes():
        body = {"metadata": {"name": "probe"}}
        return kube.call(
            "POST", kube.path("ConfigMap", namespace), (403,), json=body, params={"dryRun": "All"}
        )

    eventually(lambda: not probe_passes(), "the policy to act")
    try:
        yield
    finally:
        kube.delete("ValidatingAdmissionPolicyBinding", name)
        kube.delete("ValidatingAdmissionPolicy", name)
        eventually(probe_passes, "the policy to stop acting")


def age_token(kube, secret, seconds):
    """Backdates the delivered token's records. No token may live under ten minutes, and no test that long.

    Stop the reconcilers first: they would take half of this edit for damage.
    """
    delivery = json.loads(kube.get("Secret", secret)["metadata"]["annotations"]["tokenherd.io/delivery"])
    record = delivery["token"]
    record["issuedAt"] -= seconds
    anchor = name_of(kube.anchors(record["account"][2])[record["id"]])
    for where, key, value in ((secret, "delivery", delivery), (anchor, "token", record)):
        text = json.dumps(value, separators=(",", ":"))
        kube.patch("Secret", where, {"metadata": {"annotations": {f"tokenherd.io/{key}": text}}})


class Tripwire:
    """Sits between a reconciler and the API server, and interferes with one chosen write."""

    def __init__(self):
        self.url = self.ca_pem = None
        self.writes = []
        self.answer_writes = None  # While set, it answers in the API server's stead.
        self.hold = None  # A namespace and an event: requests there wait for it.
        self._chosen = None

    def arm(self, choose, *, applied, then="hang"):
        """`choose(request)` picks the write. It is `applied` or not; `then` comes a hang, a 500 or a cut."""
        self.tripped, self._released = threading.Event(), threading.Event()
        self._chosen, self._applied, self._then = choose, applied, then

    def wait(self):
        eventually(self.tripped.is_set, "the chosen write")

    def release(self):
        """A write that was held unapplied now goes through."""
        self._released.set()

    async def handle(self, request, forward):
        while self.hold and self.hold[0] in request.path and not self.hold[1].is_set():
            await asyncio.sleep(0.1)
        if request.method == "GET":
            return await forward()
        if answer := self.answer_writes:
            return answer()
        self.writes.append(f"{request.method} {request.path}")
        if not (self._chosen and self._chosen(request)):
            return await forward()
        self._chosen = None
        await request.read()
        answer = await forward() if self._applied else None
        self.tripped.set()
        if self._then == "500":
            self.late = forward
            return web.Response(status=500)
        if self._then == "cut":
            request.transport.abort()
            return web.Response()
        while not self._released.is_set():
            await asyncio.sleep(0.01)
        return answer or await forward()


@contextmanager
def tripwire(sandbox):
    wire = Tripwire()

    class Always(list):
        def pop(self, _):
            return wire.handle

    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(reverse_proxy(sandbox)) as proxy,
    ):
        proxy.script = Always([wire.handle])
        wire.url, wire.ca_pem = proxy.url, proxy.ca_pem
        wire.land_late = lambda: portal.call(wire.late)
        yield wire
