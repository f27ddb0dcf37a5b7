"""A real admission webhook that quotes the Secret which it refuses."""

import base64
import json
import re

from aiohttp import web
from anyio.from_thread import start_blocking_portal

from tests.support.kube import condition
from tests.support.proxies import https_server
from tests.support.waiting import eventually
from tokenherd.sandbox.certificates import Authority

WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"


def test_the_token_reaches_no_status_log_span_or_event(own_herd, kube, ns, collector):
    herd, authority, quoted = own_herd, Authority(), []

    async def refuse(request):
        review = await request.json()
        secret = review["request"]["object"]
        answer = {"uid": review["request"]["uid"], "allowed": "token" not in secret.get("data", {})}
        if not answer["allowed"]:
            token = base64.b64decode(secret["data"]["token"]).decode()
            quoted.extend((token, secret["data"]["token"]))
            answer["status"] = {"message": f"no plain {token} in {json.dumps(secret)}", "reason": token}
        return web.json_response(
            {"apiVersion": review["apiVersion"], "kind": review["kind"], "response": answer}
        )

    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(https_server(refuse, authority)) as url,
    ):
        hook = {
            "name": "quoting.example.com",
            "clientConfig": {"url": url, "caBundle": base64.b64encode(authority.pem.encode()).decode()},
            "rules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets"]}
            ],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": ns}},
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        kube.call("POST", WEBHOOKS, json={"metadata": {"name": ns}, "webhooks": [hook]})
        try:
            probe = {
                "json": {"metadata": {"name": "a"}, "stringData": {"token": "probe"}},
                "params": {"dryRun": "All"},
            }
            eventually(lambda: not kube.call("POST", kube.path("Secret", ns), (400,), **probe), "the webhook")
            quoted.clear()
            services = herd.start(OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{collector.server_port}")
            herd.declare(f"{ns}/app")
            owner = herd.wait_for(f"{ns}/app", "Invalid")
            herd.told(ns, "reconcile.failed")
            events = eventually(
                lambda: [each for each in kube.list("Event", ns) if each["type"] == "Warning"], "an Event"
            )
            herd.stop()
        finally:
            kube.call("DELETE", f"{WEBHOOKS}/{ns}")

    assert "denied the request: no plain (not shown) in (not shown)" in condition(owner)["message"]
    assert quoted and collector.bodies
    written = str(
        [owner, events, herd.audit(ns), collector.bodies, [each.log.read_text() for each in services]]
    )
    assert not any(piece in written for text in quoted for piece in re.findall(".{24}", text))
