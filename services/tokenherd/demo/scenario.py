"""A ServiceAccount is deleted, and its token is replaced. Every statement that is printed is checked."""

import base64
import http.client
import ssl
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import msgspec
from anyio.from_thread import start_blocking_portal
from nats.aio.msg import Msg

from tokenherd.bus.connection import connect
from tokenherd.demo.shell import Shell, StepFailed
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
REPAIR_EVENTS = ["serviceaccount.replaced", "token.invalidated", "token.issued"]

Received = list[tuple[float, Event]]


def run_demo() -> None:
    tools = ensure_tools()
    print("Starting etcd, kube-apiserver, kube-controller-manager and nats-server on loopback", flush=True)
    with Sandbox(tools) as sandbox, _subscribed(sandbox.nats_url) as received:
        shell = Shell(sandbox)
        install(shell)
        with shell.running("watcher", "reconciler"):
            _ask_for_a_token(shell)
            _use_it(shell)
            seconds, repair = _delete_the_account(shell, received)
            _compare_tokens(shell)
            _show_audit(shell, received, repair)
        shell.heading(
            f"The token was replaced {seconds * 1000:.0f} ms after its account's deletion was sent."
        )


def install(shell: Shell) -> None:
    shell.heading("1. Install the CRD and the guard, and start the two services")
    shell.write("crds.yaml", to_yaml(*prerequisites(("managedtoken",))))
    shell.say("$ tokenherd crds > crds.yaml", "cyan")
    shell.kubectl("apply", "-f", "crds.yaml")
    shell.kubectl("wait", "--for=condition=Established", f"crd/{MANAGED_TOKEN.definition}", show=False)


def _ask_for_a_token(shell: Shell) -> None:
    shell.heading("2. Ask for an account, its permissions and a token")
    shell.say(shell.write("deployer.yaml", EXAMPLE).read_text(), "dim")
    shell.kubectl("apply", "-f", "deployer.yaml")
    shell.kubectl("wait", "--for=condition=Ready", "managedtoken/deployer")
    shell.kubectl("get", "managedtokens")


def _use_it(shell: Shell) -> None:
    shell.heading("3. Use the kubeconfig from the Secret deployer-token")
    _save_kubeconfig(shell, "first.kubeconfig")
    _expect(shell, "first.kubeconfig", "patch", "yes")
    _expect(shell, "first.kubeconfig", "delete", "no")


def _delete_the_account(shell: Shell, received: Received) -> tuple[float, list[Event]]:
    shell.heading("4. Delete the ServiceAccount. That kills its tokens, even if it is made again")
    old_uid, earlier = _account_uid(shell), len(received)
    path = "/api/v1/namespaces/default/serviceaccounts/deployer"
    shell.say(f"DELETE {path}", "cyan")
    sent = _delete(shell.sandbox, path)
    arrived = shell.wait_for(
        "a new token",
        lambda: next((at for at, e in received[earlier:] if e.what == "token.issued"), None),
    )
    new_uid = _account_uid(shell)
    if new_uid == old_uid:
        raise StepFailed("the account still has its old UID")
    shell.say(f"tokenherd made it again. Its UID was {old_uid}, and is now {new_uid}.")
    return arrived - sent, [event for _, event in received[earlier:]]


def _compare_tokens(shell: Shell) -> None:
    shell.heading("5. The new token works")
    _save_kubeconfig(shell, "second.kubeconfig")
    _expect(shell, "second.kubeconfig", "patch", "yes")
    shell.heading("6. The old one is refused, once the API server's 10 s cache has forgotten it")
    _expect(shell, "first.kubeconfig", "patch", "Unauthorized")


def _show_audit(shell: Shell, received: Received, repair: list[Event]) -> None:
    shell.heading("7. The audit events, as a subscriber to tokenherd.audit.> got them")
    for _, event in received:
        data = event.data
        about = f"token {data.token_id[:8]}" if data.token_id else data.object.name
        line = (
            f"{event.time[11:-1]}  {event.what:<23}  {data.reason:<22}  trace {event.trace_id[:8]}  {about}"
        )
        shell.say(line, "green" if event in repair else "")
    if (got := [event.what for event in repair if event.what in REPAIR_EVENTS]) != REPAIR_EVENTS:
        raise StepFailed(f"the audit stream had {got}, not {REPAIR_EVENTS}")


def _save_kubeconfig(shell: Shell, name: str) -> None:
    encoded = shell.kubectl("get", "secret", "deployer-token", "-o=jsonpath={.data.kubeconfig}", show=False)
    shell.write(name, base64.b64decode(encoded).decode())


def _account_uid(shell: Shell) -> str:
    return shell.kubectl("get", "serviceaccount", "deployer", "-o=jsonpath={.metadata.uid}", show=False)


def _expect(shell: Shell, kubeconfig: str, verb: str, answer: str) -> None:
    arguments = ("--kubeconfig", kubeconfig, "auth", "can-i", verb, "deployments.apps")

    def answered() -> bool:
        result = shell.try_kubectl(*arguments)
        if found := (result.stdout.strip() == answer or f"({answer})" in result.stderr):
            shell.show(arguments, result)
        return found

    shell.wait_for(f"{kubeconfig} to get the answer {answer}", answered)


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
            raise StepFailed(f"deleting the account gave {status}")
    return sent


@contextmanager
def _subscribed(nats_url: str) -> Iterator[Received]:
    """A list that grows as events arrive, each with its time of arrival."""
    received: Received = []

    async def on_event(message: Msg) -> None:
        received.append((time.monotonic(), msgspec.json.decode(message.data, type=Event)))

    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(connect(nats_url, "demo")) as bus,
    ):
        portal.call(lambda: bus.client.subscribe("tokenherd.audit.>", cb=on_event))
        portal.call(bus.client.flush)
        yield received
