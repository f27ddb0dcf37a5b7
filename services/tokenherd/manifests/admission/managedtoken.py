"""What the author of a ManagedToken must be allowed, field by field."""

from collections.abc import Iterator
from itertools import product

from tokenherd.manifests.admission.policy import permission, policy_with_binding, rule
from tokenherd.model.kinds import MANAGED_TOKEN, NAMESPACE, PUSH_SECRET, RBAC_GROUP
from tokenherd.model.marks import PRIVILEGED
from tokenherd.model.objects import Json
from tokenherd.model.refs import LOCAL

MAX_BINDINGS, MAX_RESTARTS = 12, 4

_OWN_NAMESPACE, _ACCOUNT_NAMESPACE = "request.namespace", "variables.accountNamespace"
_NEW, _OLD = "dyn(object.spec)", "dyn(oldObject.spec)"
# Switching `disabled` on only takes away, so whoever may patch the object may do it.
_ASKS_FOR_SOMETHING = (
    "oldObject == null"
    f" || {_NEW}.exists(key, key != 'disabled' && !(key in {_OLD} && {_OLD}[key] == {_NEW}[key]))"
    f" || {_OLD}.exists(key, key != 'disabled' && !(key in {_NEW}))"
    f" || ({_OLD}.?disabled.orValue(false) && !{_NEW}.?disabled.orValue(false))"
)
# `namespace` is a reserved word, which Kubernetes versions escape differently. An index needs no escape.
_VARIABLES = {
    "spec": _NEW,
    "cluster": f"variables.spec.?cluster.orValue('{LOCAL}')",
    "local": f"variables.cluster == '{LOCAL}'",
    "account": "variables.spec.?serviceAccount.?name.orValue(object.metadata.name)",
    "accountNamespace": f"variables.spec.?serviceAccount[?'namespace'].orValue({_OWN_NAMESPACE})",
    "bindings": "variables.spec.?bindings.orValue([])",
    "bindingNamespaces": "variables.bindings.map(binding, binding.?clusterWide.orValue(false) ? ''"
    f" : binding[?'namespace'].orValue({_ACCOUNT_NAMESPACE}))",
    "restart": "variables.spec.?restart.orValue([])",
}


def managed_token_guard() -> list[Json]:
    """Two policies are on ManagedTokens, since one could not pay for all the questions."""
    policies = {
        "tokenherd-managedtoken": (*_stays_in_namespace(), *_in_own_namespace(), *_account(), *_rules()),
        "tokenherd-managedtoken-bindings": (*_stays_in_namespace(), *_bindings()),
    }
    return [
        document
        for name, validations in policies.items()
        for document in policy_with_binding(
            name, MANAGED_TOKEN, when=_ASKS_FOR_SOMETHING, variables=_VARIABLES, validations=validations
        )
    ] + _privileged_label_policy()


def _privileged_label_policy() -> list[Json]:
    """A Role can grant `patch` on its own namespace, so a tenant could otherwise make it privileged."""
    now, before = (
        f"{namespace}.metadata.?labels[?'{PRIVILEGED}'].orValue('') == 'true'"
        for namespace in ("object", "oldObject")
    )
    return policy_with_binding(
        "tokenherd-privileged-namespace",
        NAMESPACE,
        subresources=("status", "finalize"),
        when=f"{now} && (oldObject == null || !({before}))",
        variables={"wholeCluster": "''"},
        validations=[
            permission(
                f"the label {PRIVILEGED}", "patch", "", "'namespaces'", namespace="variables.wholeCluster"
            )
        ],
    )


def _stays_in_namespace() -> Iterator[Json]:
    """In each policy, since the server tells only the first refusal and no permission lifts this one."""
    privileged = f"namespaceObject.metadata.?labels[?'{PRIVILEGED}'].orValue('') == 'true'"
    stays_inside = {
        "spec.cluster": "variables.local",
        "spec.serviceAccount.namespace": f"{_ACCOUNT_NAMESPACE} == {_OWN_NAMESPACE}",
        "spec.bindings": f"variables.bindingNamespaces.all(place, place == {_OWN_NAMESPACE})",
    }
    for field, inside in stays_inside.items():
        yield rule(
            f"{inside} || {privileged}",
            f"'{field} reaches outside the namespace ' + {_OWN_NAMESPACE}"
            f" + ', which lacks the label {PRIVILEGED}=true'",
        )


def _in_own_namespace() -> Iterator[Json]:
    """What happens in the object's own namespace, wherever the account is."""
    yield permission(
        "spec.cluster",
        "use",
        MANAGED_TOKEN.group,
        "'clusters'",
        namespace=_OWN_NAMESPACE,
        name="variables.cluster",
        when="!variables.local",
    )
    yield permission("spec.secret", "create", "", "'secrets'", namespace=_OWN_NAMESPACE)
    yield permission(
        "spec.secret.adopt",
        "patch",
        "",
        "'secrets'",
        namespace=_OWN_NAMESPACE,
        name="variables.spec.secret.name",
        when="variables.spec.?secret.?adopt.orValue(false)",
    )
    yield permission(
        "spec.preflight",
        "get",
        "",
        "'configmaps'",
        namespace=_OWN_NAMESPACE,
        name="variables.spec.preflight.configMap",
        when="has(variables.spec.preflight)",
    )
    yield _at_most(MAX_RESTARTS, "restart")
    # Of the two questions for each entry, only one is asked, and so paid for.
    for index, (group, compared) in product(range(MAX_RESTARTS), (("apps", "!="), (PUSH_SECRET.group, "=="))):
        yield permission(
            f"spec.restart[{index}]",
            "patch",
            group,
            f"variables.restart[{index}].kind.lowerAscii() + 's'",
            namespace=_OWN_NAMESPACE,
            name=f"variables.restart[{index}].name",
            when=f"size(variables.restart) > {index}"
            f" && variables.restart[{index}].kind {compared} '{PUSH_SECRET.name}'",
        )


def _beside_account(field: str, verb: str, group: str, resource: str, when: str = "", name: str = "") -> Json:
    """Another cluster's authorizer cannot be asked: `use` stands for all that happens there."""
    when = " && ".join(filter(None, ("variables.local", when)))
    return permission(field, verb, group, f"'{resource}'", namespace=_ACCOUNT_NAMESPACE, name=name, when=when)


def _account() -> Iterator[Json]:
    field, settings, name = "spec.serviceAccount", "variables.spec.?serviceAccount", "variables.account"
    yield _beside_account(field, "create", "", "serviceaccounts/token", name=name)
    elsewhere = f"{_ACCOUNT_NAMESPACE} != {_OWN_NAMESPACE}"
    yield _beside_account(f"{field}.namespace", "create", "", "secrets", elsewhere)  # For the anchors.
    creates = f"{settings}.?create.orValue(true)"
    yield _beside_account(f"{field}.create", "create", "", "serviceaccounts", creates)
    pulls = f"size({settings}.?imagePullSecrets.orValue([])) > 0"
    yield _beside_account(f"{field}.imagePullSecrets", "patch", "", "serviceaccounts", pulls, name)
    legacy = "variables.spec.?token.?legacy.orValue(false)"
    yield _beside_account("spec.token.legacy", "get", "", "secrets", legacy)


def _rules() -> Iterator[Json]:
    needed = (("escalate", "roles"), ("bind", "roles"), ("create", "roles"), ("create", "rolebindings"))
    for verb, resource in needed:
        yield _beside_account(
            "spec.rules", verb, RBAC_GROUP, resource, "size(variables.spec.?rules.orValue([])) > 0"
        )


def _bindings() -> Iterator[Json]:
    """One expression can pay for only two questions, so there is no loop."""
    yield _at_most(MAX_BINDINGS, "bindings")
    for index in range(MAX_BINDINGS):
        field, item = f"spec.bindings[{index}]", f"variables.bindings[{index}]"
        namespace = f"variables.bindingNamespaces[{index}]"
        when = f"variables.local && size(variables.bindings) > {index}"
        roles = f"(has({item}.role) ? 'roles' : 'clusterroles')"
        role = f"(has({item}.role) ? {item}.role : {item}.clusterRole)"
        yield permission(field, "bind", RBAC_GROUP, roles, namespace=namespace, name=role, when=when)
        bindings = f"({namespace} == '' ? 'clusterrolebindings' : 'rolebindings')"
        yield permission(field, "create", RBAC_GROUP, bindings, namespace=namespace, when=when)


def _at_most(limit: int, field: str) -> Json:
    """The CRD has the same limit, but an entry past the last one checked must not depend on that."""
    return rule(f"size(variables.{field}) <= {limit}", f"'spec.{field} may have at most {limit} entries'")
