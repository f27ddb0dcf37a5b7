"""Installing and removing the guard, and writing as someone who is no administrator."""

import json
import secrets

from tests.support.waiting import eventually
from tokenherd.manifests.admission import GUARDS, guard_for
from tokenherd.model.kinds import RBAC_GROUP
from tokenherd.model.text.yaml import to_yaml

ROLE_ANNOTATION = "iam.kubesphere.io/role"
ANY_RULE = {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}
POLICY, BINDING = "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"


class Author:
    """Each write returns the server's refusal, or nothing if it was taken."""

    def __init__(self, kube, name):
        self.kube, self.name = kube, name

    def create(self, kind, where, metadata=None, dry_run=False, **fields):
        namespace, _, name = where.partition("/")
        body = {"apiVersion": self.kube.resources[kind][0], "kind": kind, **fields}
        body["metadata"] = {"name": name, **(metadata or {})}
        return self._write("POST", self.kube.path(kind, namespace), "application/json", body, dry_run)

    def patch(self, kind, where, body, subresource="", dry_run=False):
        path = self.kube.path_of(kind, where) + subresource
        return self._write("PATCH", path, "application/merge-patch+json", body, dry_run)

    def _write(self, method, path, content_type, body, dry_run):
        answer = self.kube.http.request(
            method,
            self.kube.sandbox.server + path,
            data=json.dumps(body),
            params={"fieldValidation": "Strict", "dryRun": "All" if dry_run else None},
            headers={"Content-Type": content_type, "Impersonate-User": self.name},
            timeout=30,
        )
        return "" if answer.ok else answer.json()["message"]


def install_guard(kube, wait=True):
    if not kube.list("RoleBinding", "default", "user=prober"):
        resources = ("managedtokens.tokenherd.io", "serviceaccounts", "serviceaccounts/token", "secrets")
        allow(kube, "prober", *(("default", "create", resource) for resource in resources))
        allow(kube, "prober", ("default", "patch", "namespaces"))
        binds = (
            ("default", "bind", f"roles.{RBAC_GROUP}"),
            ("default", "create", f"rolebindings.{RBAC_GROUP}"),
        )
        allow(kube, "binder", *(("default", "create", resource) for resource in resources), *binds)
    kube.kubectl("apply", "-f", "-", stdin=to_yaml(*guard_for(GUARDS)))
    for name in policy_names() if wait else ():
        eventually(lambda name=name: acts(kube, name), f"the policy {name} to act")


def remove_binding(kube, name):
    kube.delete(BINDING, name)
    eventually(lambda: not acts(kube, name), f"the policy {name} to stop acting")


def policy_names():
    """Of those that judge a write."""
    names = (document["metadata"]["name"] for document in guard_for(GUARDS) if document["kind"] == POLICY)
    return [name for name in names if not name.endswith("-deletion")]


def acts(kube, policy):
    """Tries, as a dry run, a write that this policy alone refuses."""
    prober = Author(kube, "binder" if policy.endswith("-roles") else "prober")
    if policy == "tokenherd-kubesphere":
        annotated = {"annotations": {ROLE_ANNOTATION: "any"}}
        refusal = prober.create("ServiceAccount", "default/probe", annotated, dry_run=True)
    elif policy == "tokenherd-privileged-namespace":
        labelled = {"metadata": {"labels": {"tokenherd.io/privileged": "true"}}}
        refusal = prober.patch("Namespace", "default", labelled, dry_run=True)
    elif "managedtokenset" in policy:
        return _acts_on_sets(kube, policy)
    else:
        spec = {
            "tokenherd-managedtoken": {"token": {"legacy": True}},
            "tokenherd-managedtoken-bindings": {"bindings": [{"clusterRole": "any"}]},
            "tokenherd-managedtoken-roles": {"bindings": [{"rules": [ANY_RULE]}]},
        }[policy]
        refusal = prober.create("ManagedToken", "default/probe", spec=spec, dry_run=True)
    return f"{POLICY} '{policy}'" in refusal


def _acts_on_sets(kube, policy):
    """All three refuse a set outside a privileged namespace, so this probe is made inside one."""
    user, spec = {
        "tokenherd-managedtokenset": ("set-binder", {}),
        "tokenherd-managedtokenset-bindings": ("set-prober", {"bindings": [{"clusterRole": "any"}]}),
        "tokenherd-managedtokenset-roles": ("set-prober", {"bindings": [{"rules": [ANY_RULE]}]}),
    }[policy]
    if not kube.get("Namespace", "set-probes"):
        kube.create("Namespace", "set-probes", {"labels": {"tokenherd.io/privileged": "true"}})
        made = ("managedtokens.tokenherd.io", "serviceaccounts", "serviceaccounts/token", "secrets")
        sets = ("set-probes", "create", "managedtokensets.tokenherd.io")
        binds = (("", "bind", f"roles.{RBAC_GROUP}"), ("", "create", f"rolebindings.{RBAC_GROUP}"))
        allow(kube, "set-prober", sets, *(("", "create", resource) for resource in made), *binds)
        allow(kube, "set-binder", sets)
    spec = {"namespaceSelector": {}, "template": {"spec": spec}}
    refusal = Author(kube, user).create("ManagedTokenSet", "set-probes/probe", spec=spec, dry_run=True)
    return f"{POLICY} '{policy}'" in refusal


def allow(kube, user, *permissions):
    """Each is a namespace (empty for all), a verb, resource[/subresource][.group], and perhaps a name."""
    for namespace, verb, qualified, *names in permissions:
        resource, _, group = qualified.partition(".")
        rule = {"apiGroups": [group], "resources": [resource], "verbs": [verb], "resourceNames": names}
        name = f"test-{secrets.token_hex(6)}"
        role, where = ("Role", f"{namespace}/{name}") if namespace else ("ClusterRole", name)
        kube.create(role, where, rules=[rule])
        subjects = [{"kind": "User", "name": user}]
        kube.create(
            f"{role}Binding",
            where,
            {"labels": {"user": user}},
            roleRef={"kind": role, "name": name},
            subjects=subjects,
        )
    for permission in permissions:
        wait_until_allowed(kube, user, *permission)


def wait_until_allowed(kube, user, namespace, verb, qualified, name=""):
    path, _, group = qualified.partition(".")
    resource, _, subresource = path.partition("/")
    asked = {"namespace": namespace, "verb": verb, "group": group, "name": name}
    review = {"user": user, "resourceAttributes": asked | {"resource": resource, "subresource": subresource}}
    reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    eventually(
        lambda: kube.call("POST", reviews, json={"spec": review})["status"]["allowed"],
        f"{user} to be allowed to {verb} {qualified}",
    )


def member(kube, namespace, role):
    """A new user with one of Kubernetes' own roles in the namespace."""
    user = f"{role}-{secrets.token_hex(4)}"
    subjects = [{"kind": "User", "name": user}]
    kube.create(
        "RoleBinding", f"{namespace}/{user}", roleRef={"kind": "ClusterRole", "name": role}, subjects=subjects
    )
    verb = "get" if role == "view" else "patch"
    wait_until_allowed(kube, user, namespace, verb, "managedtokens.tokenherd.io")
    return Author(kube, user)


def author(kube, *permissions):
    """A new user with these permissions and no others."""
    user = f"author-{secrets.token_hex(4)}"
    allow(kube, user, *permissions)
    return Author(kube, user)


def tenant_namespace(kube):
    """With no labels."""
    name = f"t-{secrets.token_hex(4)}"
    kube.create("Namespace", name)
    return name
