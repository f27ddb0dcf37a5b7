"""The admission webhook as a process outside the cluster, turned on and off as the docs say."""

import json
from contextlib import ExitStack

import msgspec
import urllib3

from tests.support.guard import Author, acts, policy_names
from tests.support.herd import tokenherd
from tests.support.preflight import binding, role, rule
from tests.support.waiting import eventually
from tokenherd.model.text.yaml import to_yaml
from tokenherd.sandbox import ReservedPort
from tokenherd.sandbox.certificates import Authority
from tokenherd.webhook.authorship import with_authors
from tokenherd.webhook.review import Request

CONFIGURATIONS = ("validatingwebhookconfigurations", "mutatingwebhookconfigurations")
# What the guard's policies ask of any author.
TO_WRITE = (
    rule("create patch update delete get", "managedtokens", ["tokenherd.io"]),
    rule("create", "secrets serviceaccounts serviceaccounts/token"),
)


def user(name):
    return {"kind": "User", "name": name}


def post(kube, body):
    return kube.call("POST", kube.path(body["kind"], body["metadata"].get("namespace", "")), json=body)


def review_of(name, groups, where, spec):
    """With the author recorded."""
    namespace, _, owner = where.partition("/")
    written = {"kind": "ManagedToken", "metadata": {"name": owner}, "spec": spec}
    who = {"username": name, "groups": [*groups, "system:authenticated"]}
    request = {"uid": "any", "userInfo": who, "namespace": namespace, "object": written}
    written["metadata"]["annotations"] = with_authors(msgspec.convert(request, Request), "any")
    return json.dumps({"request": request})


class Webhook(ExitStack):
    """Entering it starts the process and turns it on. Leaving it puts the plain guard back."""

    def __init__(self, herd, **environment):
        super().__init__()
        self.herd, self.kube, self.environment = herd, herd.kube, environment

    def __enter__(self):
        super().__enter__()
        self.port, self.authority = self.enter_context(ReservedPort()), Authority()
        self.url, self.ca_file = f"https://127.0.0.1:{self.port}", self.herd.folder / "webhook-ca.crt"
        self.ca_file.write_text(self.authority.pem)
        self.files = [self.herd.folder / name for name in ("webhook.crt", "webhook.key")]
        for path, text in zip(self.files, self.authority.issue_for_server(), strict=True):
            path.write_text(text)
        self.http = self.enter_context(urllib3.PoolManager(maxsize=8, ca_certs=str(self.ca_file)))
        self.start(wait=False)
        self._set_up = tokenherd("crds", "--webhook-url", self.url, "--webhook-ca", self.ca_file).stdout
        self._plain = tokenherd("crds").stdout
        holder = [
            role("holder", *TO_WRITE, rule("create", "roles rolebindings", ["*"]), namespace="default"),
            binding("holder", "holder", user("holder"), namespace="default", role_kind="Role"),
        ]
        self.kube.kubectl("apply", "-f", "-", stdin=to_yaml(*holder))
        self.callback(self.turn_off)
        self.process.wait_to_say("admitting")
        self.turn_on()
        return self

    def start(self, wait=True, **environment):
        arguments = (
            f"--serve=127.0.0.1:{self.port}",
            "--tls-cert",
            self.files[0],
            "--tls-key",
            self.files[1],
        )
        self.process = self.herd.launch("webhook", *arguments, **self.environment | environment)
        if wait:
            self.process.wait_to_say("admitting")

    def turn_on(self):
        self.kube.kubectl("apply", "-f", "-", stdin=self._set_up)
        rules = [rule("create", "secrets")]
        held = {"rules": rules, "bindings": [{"role": "holder"}, {"rules": rules}]}

        def takes_what_is_held():
            refusal = Author(self.kube, "holder").create(
                "ManagedToken", "default/probe", None, True, spec=held
            )
            assert not refusal, refusal
            return True

        eventually(takes_what_is_held, "the webhook to act")

    def turn_off(self):
        self.kube.kubectl("apply", "-f", "-", stdin=self._plain)
        for plural in CONFIGURATIONS:
            self.kube.call("DELETE", self.configuration(plural), allow=(404,))
        for name in policy_names():
            eventually(lambda name=name: self._acts_alone(name), f"the policy {name} to act alone")

    def judge(self, name, groups, where, spec):
        """Posts a create to the validating endpoint, as the API server would. Returns the refusal, if any."""
        answer = self.http.request("POST", f"{self.url}/validate", body=review_of(name, groups, where, spec))
        response = answer.json()["response"]
        return "" if response["allowed"] else response["status"]["message"]

    def configuration(self, plural=CONFIGURATIONS[0]):
        return f"/apis/admissionregistration.k8s.io/v1/{plural}/tokenherd"

    def _acts_alone(self, name):
        self.kube.create("ManagedToken", "default/probe", dry_run=True, spec={"bindings": [_ANY_BINDING]})
        return acts(self.kube, name)


_ANY_BINDING = {"rules": [rule("get", "pods")]}
