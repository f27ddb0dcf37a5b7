"""What is in examples/ and schemas/, against real events."""

import json
import queue
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml
from cloudevents.core.formats.json import JSONFormat
from jsonschema import Draft7Validator

from tests.consumers.events import made_up, subject_of
from tests.support.herd import ROOT
from tests.support.kube import claims
from tests.support.waiting import eventually
from tokenherd.model.events.types import EVENT_TYPES
from tokenherd.sandbox import Child


@pytest.fixture
def outside():
    """A web server that fails once, and then keeps what it is sent."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(next(statuses, None) or server.posts.put((self, body)) or 204)
            self.end_headers()

        def log_message(self, *_):
            pass

    statuses = iter([503])
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.url = queue.Queue(), f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def example(environment, tmp_path):
    def start(name, **settings):
        command = [sys.executable, ROOT / "examples/consumers" / name]
        return Child(command, log=tmp_path / "log", env=environment | settings, name=name)

    return start


def test_the_webhook_hears_of_an_invalidated_token(herd, kube, ns, example, outside):
    assert len((ROOT / "examples/consumers/webhook.py").read_text().splitlines()) < 20
    token = herd.ready(f"{ns}/deployer")
    herd.settle()
    with example("webhook.py", WEBHOOK_URL=outside.url):
        eventually(lambda: herd.bus.consumer("TOKENHERD_AUDIT", "webhook"), "the subscription")

        kube.delete("ServiceAccount", f"{ns}/deployer")

        assert claims(token)["jti"] in outside.posts.get(timeout=30)[1]["text"]


def test_plain_nats_is_enough(herd, ns, example):
    with example("plain_nats.py") as consumer:
        line = (
            f"io.tokenherd.token.issued.v1 deployer Requested {claims(herd.ready(f'{ns}/deployer'))['jti']}"
        )
        consumer.wait_until(lambda: line in consumer.log.read_text())


def test_each_new_token_is_pushed_and_no_other_secret(herd, kube, ns, example, outside):
    kube.create("Secret", f"{ns}/private", stringData={"token": "private"})
    forged = made_up("token.issued", namespace=ns, name="x", secret={"namespace": ns, "name": "private"})
    herd.bus.publish(subject_of(forged), forged)
    first = herd.ready(f"{ns}/deployer")

    with example("push_to_vault.py", NAMESPACE=ns, VAULT_ADDR=outside.url, VAULT_TOKEN="s.1") as consumer:
        request, body = outside.posts.get(timeout=30)
        assert (request.path, body["data"]["token"]) == (f"/v1/secret/data/{ns}/deployer-token", first)
        assert request.headers["X-Vault-Token"] == "s.1"

        kube.delete("ServiceAccount", f"{ns}/deployer")

        second = herd.token(f"{ns}/deployer", other_than=first)
        assert outside.posts.get(timeout=30)[1]["data"]["token"] == second
    assert first not in consumer.log.read_text()


def test_argo_cd_can_tell_the_health(herd, kube, ns):
    lua51 = pytest.importorskip("lupa.lua51")
    (script,) = yaml.safe_load((ROOT / "examples/argocd-health.yaml").read_text())["data"].values()

    def health(owner):
        lua = lua51.LuaRuntime()  # 5.1, as in Argo CD, which also leaves the string library out.
        lua.globals().obj, lua.globals().string = lua.table_from(owner, recursive=True), None
        return lua.execute(script)["status"]

    kube.create("Secret", f"{ns}/clashing-token")
    herd.declare(f"{ns}/clashing")
    herd.declare(f"{ns}/waiting", serviceAccount={"create": False})

    assert health(herd.declare(f"{ns}/deployer")) == "Progressing"
    assert health(herd.wait_for(f"{ns}/deployer", "Delivered")) == "Healthy"
    assert health(herd.edit(f"{ns}/deployer", token={"lifetime": "2h"})) == "Progressing"
    assert health(herd.wait_for(f"{ns}/clashing", "Conflict")) == "Degraded"
    assert health(herd.wait_for(f"{ns}/waiting", "ServiceAccountNotFound")) == "Progressing"


def test_real_events_fit_their_schemas_and_the_cloudevents_sdk(herd, kube, ns):
    where, rule = f"{ns}/deployer", {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}
    kube.create("Secret", f"{where}-token")
    herd.declare(where, rules=[rule], bindings=[{"rules": [rule], "clusterWide": True}])
    herd.told(where, "reconcile.failed")
    herd.edit(where, secret={"name": "free"}, serviceAccount={"imagePullSecrets": ["registry"]})
    herd.told(where, "reconcile.recovered")
    role = kube.get("ClusterRole", herd.told(where, "clusterrole.created")["object"]["name"])
    for item in (*kube.managed(ns), role):
        if item["kind"].endswith(("Role", "Binding")):
            name = "/".join(filter(None, (item["metadata"].get("namespace"), item["metadata"]["name"])))
            kube.patch(item["kind"], name, {"rules" if "rules" in item else "subjects": []})
            herd.told(where, f"{item['kind'].lower()}.updated")
    kube.delete("ServiceAccount", where)
    herd.told(where, "token.issued", reason="ServiceAccountReplaced")
    herd.edit(where, expiresAt="2020-01-01T00:00:00Z")
    herd.told(where, "access.expired")
    kube.delete("ManagedToken", where)
    herd.told(where, "serviceaccount.deleted")
    herd.settle()

    api, seen = yaml.safe_load((ROOT / "schemas/asyncapi.yaml").read_text()), set()
    for message in herd.bus.messages("TOKENHERD_AUDIT", f"tokenherd.audit.*.*.*.{ns}.>"):
        event, parsed = json.loads(message.data), JSONFormat().read(None, message.data)
        assert (parsed.get_data(), parsed.get_extension("traceparent")) == (
            event["data"],
            event["traceparent"],
        )
        parts = {"cluster": "local", "namespace": ns, "kind": "managedtoken", "name": "deployer"}
        (channel,) = (c for c in api["channels"].values() if c["address"].format(**parts) == message.subject)
        (described,) = channel["messages"].values()
        schema = json.loads((ROOT / "schemas" / described["payload"]["$ref"]).read_text())
        validator = Draft7Validator(schema, format_checker=Draft7Validator.FORMAT_CHECKER)
        validator.validate(event)
        Draft7Validator(api["components"]["schemas"]["headers"]).validate(message.headers)
        assert event["data"].keys() <= schema["properties"]["data"]["properties"].keys()
        assert validator.is_valid(event | {"data": event["data"] | {"reason": "New", "new": 1}})
        assert not validator.is_valid(event | {"time": "noon"})
        seen.add(".".join(message.subject.split(".")[2:4]))

    elsewhere = ("managedtoken.", "preflight.", "workload.", "token.expiring", "token.discovered")
    assert seen == {what for what in EVENT_TYPES if not what.startswith(elsewhere)} - {
        "token.used",
        "token.flagged",
    }
