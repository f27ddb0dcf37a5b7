"""A plain client of the real API server, independent of tokenherd's own."""

import base64
import json
import os
import secrets
import subprocess
from urllib.parse import quote

import requests
import yaml

from tests.support.waiting import eventually

RBAC = "rbac.authorization.k8s.io/v1"
RESOURCES = {
    "Namespace": ("v1", "namespaces"),
    "ServiceAccount": ("v1", "serviceaccounts"),
    "Secret": ("v1", "secrets"),
    "ConfigMap": ("v1", "configmaps"),
    "Event": ("v1", "events"),
    "ResourceQuota": ("v1", "resourcequotas"),
    **{kind: ("apps/v1", f"{kind.lower()}s") for kind in ("Deployment", "StatefulSet", "DaemonSet")},
    "Role": (RBAC, "roles"),
    "RoleBinding": (RBAC, "rolebindings"),
    "ClusterRole": (RBAC, "clusterroles"),
    "ClusterRoleBinding": (RBAC, "clusterrolebindings"),
    "CustomResourceDefinition": ("apiextensions.k8s.io/v1", "customresourcedefinitions"),
    "ValidatingAdmissionPolicy": ("admissionregistration.k8s.io/v1", "validatingadmissionpolicies"),
    "ValidatingAdmissionPolicyBinding": (
        "admissionregistration.k8s.io/v1",
        "validatingadmissionpolicybindings",
    ),
    "ManagedToken": ("tokenherd.io/v1alpha1", "managedtokens"),
    "ManagedTokenSet": ("tokenherd.io/v1alpha1", "managedtokensets"),
}
MANAGED_KINDS = ("ServiceAccount", "Secret", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")
MANAGED = "app.kubernetes.io/managed-by=tokenherd"
API_AUDIENCE = "https://kubernetes.default.svc"


class Kube:
    """Objects are named `name`, or `namespace/name`."""

    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.resources = dict(RESOURCES)
        self._logged, self._log_read = [], 0
        self.http = requests.Session()
        self.http.trust_env = False
        self.http.verify = str(sandbox.folder / "ca.crt")
        self.http.headers["Authorization"] = f"Bearer {sandbox.admin_token}"

    def call(self, method, path, allow=(), **options):
        response = self.http.request(method, self.sandbox.server + path, timeout=30, **options)
        if response.status_code in allow:
            return None
        assert response.ok, f"{method} {path}: {response.status_code} {response.text}"
        return response.json()

    def path(self, kind, namespace="", name=""):
        version, plural = self.resources[kind]
        within = f"/namespaces/{namespace}" if namespace else ""
        return f"/{'apis' if '/' in version else 'api'}/{version}{within}/{plural}/{quote(name)}".rstrip("/")

    def path_of(self, kind, where):
        namespace, _, name = where.rpartition("/")
        return self.path(kind, namespace, name)

    def get(self, kind, where):
        return self.call("GET", self.path_of(kind, where), allow=(404,))

    def uid(self, kind, where):
        found = self.get(kind, where)
        return found and found["metadata"]["uid"]

    def list(self, kind, namespace="", selector=""):
        found = self.call("GET", self.path(kind, namespace), allow=(404,), params={"labelSelector": selector})
        return [item | {"kind": kind} for item in found["items"]] if found else []

    def metadata(self, kind, selector=""):
        """Of every such object, which is cheaper than listing them."""
        headers = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"}
        found = self.call("GET", self.path(kind), (404,), params={"labelSelector": selector}, headers=headers)
        return [item["metadata"] for item in (found and found["items"]) or ()]

    def create(self, kind, where, metadata=None, dry_run=False, **fields):
        namespace, _, name = where.rpartition("/")
        body = {"apiVersion": self.resources[kind][0], "kind": kind, **fields}
        body["metadata"] = {**(metadata or {}), "name": name}
        params = {"dryRun": "All"} if dry_run else {}
        return self.call("POST", self.path(kind, namespace), json=body, params=params)

    def copy(self, original, where=None):
        """As a backup tool or a replicator would: everything but what the server assigns."""
        fields = {
            key: value for key, value in original.items() if key not in ("apiVersion", "kind", "metadata")
        }
        kept = {key: original["metadata"].get(key) for key in ("labels", "annotations")}
        return self.create(original["kind"], where or name_of(original), kept, **fields)

    def patch(self, kind, where, body, subresource=""):
        headers = {"Content-Type": "application/merge-patch+json"}
        return self.call(
            "PATCH", self.path_of(kind, where) + subresource, data=json.dumps(body), headers=headers
        )

    def delete(self, kind, where):
        self.call("DELETE", self.path_of(kind, where), allow=(404,))

    def namespace(self, labels=None):
        name = f"t-{secrets.token_hex(4)}"
        self.create("Namespace", name, {"labels": {"tokenherd.io/privileged": "true", **(labels or {})}})
        return name

    def secret(self, where):
        """Its data, decoded. Empty if there is no such Secret."""
        found = self.get("Secret", where) or {}
        return {key: base64.b64decode(value or "").decode() for key, value in found.get("data", {}).items()}

    def managed(self, namespace):
        """What bears tokenherd's label in the namespace, and the cluster-wide bindings for its accounts."""
        found = [item for kind in MANAGED_KINDS[:-1] for item in self.list(kind, namespace, MANAGED)]
        return found + [
            binding
            for binding in self.list("ClusterRoleBinding", selector=MANAGED)
            if any(subject.get("namespace") == namespace for subject in binding.get("subjects") or ())
        ]

    def anchors(self, namespace):
        """By token id."""
        found = self.list("Secret", namespace, "tokenherd.io/token-id")
        return {anchor["metadata"]["labels"]["tokenherd.io/token-id"]: anchor for anchor in found}

    def delete_anchor(self, namespace, token):
        self.delete("Secret", name_of(self.anchors(namespace)[claims(token)["jti"]]))

    def mint(self, account, **spec):
        body = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": spec}
        return self.call("POST", self.path_of("ServiceAccount", account) + "/token", json=body)["status"][
            "token"
        ]

    def accepts(self, token, audience=API_AUDIENCE):
        """The server's answer, once the caches that it judges by have caught up with what is stored."""

        def review():
            # It keeps its answer for 10 s, by token and audiences. A new list of audiences is a miss.
            spec = {"token": token, "audiences": [audience, secrets.token_hex(8)]}
            status = self.call("POST", "/apis/authentication.k8s.io/v1/tokenreviews", json={"spec": spec})[
                "status"
            ]
            accepted = status.get("authenticated", False)
            if accepted or "does not match" in status.get("error", ""):
                assert accepted == self._has_all_that_it_names(token), status
            return [accepted]

        return eventually(review, "the API server's caches")[0]

    def _has_all_that_it_names(self, token):
        named = claims(token).get("kubernetes.io", {})
        return all(
            self.uid(kind, f"{named['namespace']}/{named[key]['name']}") == named[key]["uid"]
            for kind, key in (("ServiceAccount", "serviceaccount"), ("Secret", "secret"))
            if key in named
        )

    def allows(self, token, verb, resource, namespace="", group=""):
        attributes = {"verb": verb, "resource": resource, "namespace": namespace, "group": group}
        return self.call(
            "POST",
            "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
            json={"spec": {"resourceAttributes": attributes}},
            headers={"Authorization": f"Bearer {token}"},
        )["status"]["allowed"]

    def kubectl(self, *arguments, stdin="", kubeconfig=None, check=True):
        environment = os.environ | {
            "KUBECONFIG": str(kubeconfig or self.sandbox.kubeconfig),
            "KUBECACHEDIR": str(self.sandbox.folder / "kubectl-cache"),
        }
        command = [self.sandbox.tools.kubectl, *arguments]
        result = subprocess.run(command, input=stdin, capture_output=True, text=True, env=environment)
        assert not (check and result.returncode), result.stderr
        return result

    def install_crd(self, text):
        self.kubectl("apply", "-f", "-", stdin=text)
        for crd in yaml.safe_load_all(text):
            if crd and crd["kind"] == "CustomResourceDefinition":
                spec = crd["spec"]
                version = f"{spec['group']}/{spec['versions'][0]['name']}"
                self.resources[spec["names"]["kind"]] = (version, spec["names"]["plural"])
                path = self.path(spec["names"]["kind"])
                eventually(lambda path=path: self.call("GET", path), f"{path} to be served")

    def remove_crd(self, name):
        self.delete("CustomResourceDefinition", name)
        eventually(lambda: not self.get("CustomResourceDefinition", name), f"the CRD {name} to go")

    def requests_logged(self):
        """The API server's own audit log, up to now."""
        marker = f"/api/v1/namespaces/default/configmaps/{secrets.token_hex(8)}"
        self.call("GET", marker, allow=(404,))
        known = len(self._logged)

        def has_the_marker():
            with self.sandbox.audit_log.open("rb") as log:
                log.seek(self._log_read)
                whole_lines = log.read().rpartition(b"\n")
            self._log_read += len(whole_lines[0] + whole_lines[1])
            self._logged += whole_lines[0].decode().splitlines()
            return any(marker in line for line in self._logged[known:])

        eventually(has_the_marker, "the audit log")
        return list(self._logged)


def name_of(item):
    return "/".join(filter(None, (item["metadata"].get("namespace"), item["metadata"]["name"])))


def versions(items):
    return {(item["kind"], name_of(item)): item["metadata"]["resourceVersion"] for item in items}


def claims(token):
    return json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))


def condition(owner, kind="Ready"):
    conditions = (owner or {}).get("status", {}).get("conditions") or ()
    return next((found for found in conditions if found["type"] == kind), {})
