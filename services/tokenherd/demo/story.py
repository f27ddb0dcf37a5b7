"""A ServiceAccount is deleted, and its token heals. Every claim that is printed is checked."""

import base64
import http.client
import ssl
import time
from contextlib import closing
from urllib.parse import urlsplit

from tokenherd.demo.stage import Disproved, Stage
from tokenherd.demo.subscriber import subscribed
from tokenherd.manifests.prerequisites import prerequisites
from tokenherd.model.events.types import Event
from tokenherd.model.kinds import MANAGED_TOKEN
from tokenherd.model.text.yaml import to_yaml
from tokenherd.sandbox import Sandbox, ensure_tools

EXAMPLE = """\
apiVersion: tokenherd.io/v1alpha1
kind: ManagedToken
metadata:
  name: deployer
spec:
  rules:
    - apiGroups: [apps]
      resources: [deployments]
      verbs: [get, list, patch]
  bindings:
    - clusterRole: view
"""
HEALING = ["serviceaccount.replaced", "token.invalidated", "token.issued"]

Received = list[tuple[float, Event]]


def tell() -> None:
    tools = ensure_tools()
    print("Starting etcd, kube-apiserver, kube-controller-manager and nats-server on loopback", flush=True)
    with Sandbox(tools) as sandbox, subscribed(sandbox.nats_url) as received:
        stage = Stage(sandbox)
        install(stage)
        with stage.running("watcher", "reconciler"):
            _ask_for_a_token(stage)
            _use_it(stage)
            seconds, healing = _delete_the_account(stage, received)
            _compare_tokens(stage)
            _show_audit(stage, received, healing)
        stage.heading(
            f"The token was replaced {seconds * 1000:.0f} ms after its account's deletion was sent."
        )


def install(stage: Stage) -> None:
    stage.heading("1. Install the CRD and the guard, and start the two services")
    stage.write("crds.yaml", to_yaml(*prerequisites(("managedtoken",))))
    stage.say("$ tokenherd crds > crds.yaml", "cyan")
    stage.kubectl("apply", "-f", "crds.yaml")
    stage.kubectl("wait", "--for=condition=Established", f"crd/{MANAGED_TOKEN.definition}", show=False)


def _ask_for_a_token(stage: Stage) -> None:
    stage.heading("2. Ask for an account, its permissions and a token")
    stage.say(stage.write("deployer.yaml", EXAMPLE).read_text(), "dim")
    stage.kubectl("apply", "-f", "deployer.yaml")
    stage.kubectl("wait", "--for=condition=Ready", "managedtoken/deployer")
    stage.kubectl("get", "managedtokens")


def _use_it(stage: Stage) -> None:
    stage.heading("3. Use the kubeconfig from the Secret deployer-token")
    _save_kubeconfig(stage, "first.kubeconfig")
    _expect(stage, "first.kubeconfig", "patch", "yes")
    _expect(stage, "first.kubeconfig", "delete", "no")


def _delete_the_account(stage: Stage, received: Received) -> tuple[float, list[Event]]:
    stage.heading("4. Delete the ServiceAccount. That kills its tokens, even if it is made again")
    old_uid, told_before = _account_uid(stage), len(received)
    path = "/api/v1/namespaces/default/serviceaccounts/deployer"
    stage.say(f"DELETE {path}", "cyan")
    sent = _delete(stage.sandbox, path)
    arrived = stage.wait_for(
        "a new token",
        lambda: next((at for at, e in received[told_before:] if e.what == "token.issued"), None),
    )
    new_uid = _account_uid(stage)
    if new_uid == old_uid:
        raise Disproved("the account still has its old UID")
    stage.say(f"tokenherd made it again. Its UID was {old_uid}, and is now {new_uid}.")
    return arrived - sent, [event for _, event in received[told_before:]]


def _compare_tokens(stage: Stage) -> None:
    stage.heading("5. The new token works")
    _save_kubeconfig(stage, "second.kubeconfig")
    _expect(stage, "second.kubeconfig", "patch", "yes")
    stage.heading("6. The old one is refused, once the API server's 10 s cache has forgotten it")
    _expect(stage, "first.kubeconfig", "patch", "Unauthorized")


def _show_audit(stage: Stage, received: Received, healing: list[Event]) -> None:
    stage.heading("7. The audit events, as a subscriber to tokenherd.audit.> got them")
    for _, event in received:
        data = event.data
        about = f"token {data.token_id[:8]}" if data.token_id else data.object.name
        trace = event.traceparent.split("-")[1][:8]
        line = f"{event.time[11:-1]}  {event.what:<23}  {data.reason:<22}  trace {trace}  {about}"
        stage.say(line, "green" if event in healing else "")
    if (told := [event.what for event in healing if event.what in HEALING]) != HEALING:
        raise Disproved(f"the audit stream told {told}, not {HEALING}")


def _save_kubeconfig(stage: Stage, name: str) -> None:
    encoded = stage.kubectl("get", "secret", "deployer-token", "-o=jsonpath={.data.kubeconfig}", show=False)
    stage.write(name, base64.b64decode(encoded).decode())


def _account_uid(stage: Stage) -> str:
    return stage.kubectl("get", "serviceaccount", "deployer", "-o=jsonpath={.metadata.uid}", show=False)


def _expect(stage: Stage, kubeconfig: str, verb: str, answer: str) -> None:
    arguments = ("--kubeconfig", kubeconfig, "auth", "can-i", verb, "deployments.apps")

    def answered() -> bool:
        result = stage.try_kubectl(*arguments)
        if found := (result.stdout.strip() == answer or f"({answer})" in result.stderr):
            stage.show(arguments, result)
        return found

    stage.wait_for(f"{kubeconfig} to get the answer {answer}", answered)


def _delete(sandbox: Sandbox, path: str) -> float:
    """Returns when the request was sent. kubectl takes longer to start than the repair does."""
    trust = ssl.create_default_context(cadata=sandbox.ca_pem)
    with closing(
        http.client.HTTPSConnection(urlsplit(sandbox.server).netloc, context=trust, timeout=10)
    ) as api:
        api.connect()
        sent = time.monotonic()
        api.request("DELETE", path, headers={"Authorization": f"Bearer {sandbox.admin_token}"})
        if (status := api.getresponse().status) != http.HTTPStatus.OK:
            raise Disproved(f"deleting the account gave {status}")
    return sent
