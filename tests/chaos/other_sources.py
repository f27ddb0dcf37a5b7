"""Owners of the other sources: what users do to them, and what each then wants."""

from tests.support import upstream
from tests.support.kube import condition, name_of

PICKED = {"chaos": "picked"}
OF_EACH = 3
_SELECTOR = {"matchLabels": PICKED}
_KINDS = ("ManagedClusterAddOn", "RBACDefinition", "ManagedTokenSet")


class OtherSources:
    """Each action makes one owner, or deletes it if it is there."""

    def __init__(self, stage, kube, random, namespaces):
        self._stage, self._kube, self._random, self._namespaces = stage, kube, random, namespaces
        for namespace in namespaces:
            kube.create("Role", f"{namespace}/marker-viewer", rules=[])

    def actions(self):
        released = [self._addon, self._definition, self._annotated_account, self._label, self._delete_agent]
        return released if self._stage.is_upgrading else [*released, self._set]

    def _somewhere(self, stem):
        number = self._random.randrange(OF_EACH)
        return f"{self._namespaces[number % len(self._namespaces)]}/{stem}-{number}"

    def _is_free(self, kind, where):
        if found := self._kube.get(kind, where):
            self._stage.delete(kind, where)
        return not found

    def _addon(self):
        if self._is_free("ManagedClusterAddOn", where := self._somewhere("addon")):
            upstream.make_addon(self._kube, where)

    def _delete_agent(self):
        self._stage.delete("ServiceAccount", self._somewhere("addon") + "-agent")

    def _definition(self):
        namespace, name = self._somewhere("robot").split("/")
        entry = {
            "name": "it",
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
            "clusterRoleBindings": [{"clusterRole": "view"}],
            "roleBindings": [{"clusterRole": "edit", "namespaceSelector": _SELECTOR}],
        }
        if self._is_free("RBACDefinition", name):
            self._kube.create("RBACDefinition", name, rbacBindings=[entry])

    def _annotated_account(self):
        if self._is_free("ServiceAccount", where := self._somewhere("dashboard")):
            self._kube.create(
                "ServiceAccount", where, {"annotations": {upstream.ROLE_ANNOTATION: "marker-viewer"}}
            )

    def _set(self):
        if self._is_free("ManagedTokenSet", where := self._somewhere("set")):
            spec = {
                "namespaceSelector": _SELECTOR,
                "template": {"spec": {"bindings": [{"clusterRole": "view"}]}},
            }
            self._kube.create("ManagedTokenSet", where, spec=spec)

    def _label(self):
        labels = self._random.choice([PICKED, dict.fromkeys(PICKED)])
        self._kube.patch("Namespace", self._random.choice(self._namespaces), {"metadata": {"labels": labels}})


def wishes(kube):
    """In the checker's terms. A text is something that is wrong."""
    picked = [name_of(each) for each in kube.list("Namespace", selector="chaos=picked")]
    addons, definitions, sets = (kube.list(kind) if kind in kube.resources else () for kind in _KINDS)
    for addon in addons:
        namespace, account = addon["metadata"]["namespace"], f"{name_of(addon)}-agent"
        yield "ServiceAccount", account
        yield "Role", namespace, "create", "subscribe"
        yield "RoleBinding", ",".join(s["name"] for s in upstream.addon_subjects(namespace)), "its own Role"
        if f"UID: {kube.uid('ServiceAccount', account)}" not in str(
            condition(addon, "TokenInfrastructureReady")
        ):
            yield f"the status of {name_of(addon)} does not name its account"
    for definition in definitions:
        account = name_of({"metadata": definition["rbacBindings"][0]["subjects"][0]})
        yield "ServiceAccount", account
        yield "ClusterRoleBinding", account, "view"
        yield from (("RoleBinding", account, "edit") for _ in picked)
    for account in kube.list("ServiceAccount"):
        if upstream.ROLE_ANNOTATION in account["metadata"].get("annotations", ()):
            yield "RoleBinding", name_of(account), "its own Role"
    for each in sets:
        yield from (("ManagedToken", f"{namespace}/{each['metadata']['name']}") for namespace in picked)
        if condition(each).get("status") != "True":
            yield f"the set {name_of(each)} is not ready: {condition(each)}"
