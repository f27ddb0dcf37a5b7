"""What the author of a ManagedToken must be allowed, field by field."""

from collections.abc import Iterator
from itertools import product

from tokenherd.manifests.admission.policy import permission, policy_with_binding, rule
from tokenherd.model.kinds import MANAGED_TOKEN, NAMESPACE, PUSH_SECRET, RBAC_GROUP, Kind
from tokenherd.model.marks import PRIVILEGED
from tokenherd.model.objects import Json
from tokenherd.model.refs import LOCAL

MAX_BINDINGS, MAX_RESTARTS = 12, 4
MAX_PLACES = 12  # Pairs of an entry of bindings and a namespace. A policy can pay for no more.

_OWN_NAMESPACE, _ACCOUNT_NAMESPACE = "variables.home", "variables.accountNamespace"
_NEW, _OLD = "dyn(object.spec)", "dyn(oldObject.spec)"
# Switching `disabled` on only takes away, so whoever may patch the object may do it.
ASKS_FOR_SOMETHING = (
    "oldObject == null"
    f" || {_NEW}.exists(key, key != 'disabled' && !(key in {_OLD} && {_OLD}[key] == {_NEW}[key]))"
    f" || {_OLD}.exists(key, key != 'disabled' && !(key in {_NEW}))"
    f" || ({_OLD}.?disabled.orValue(false) && !{_NEW}.?disabled.orValue(false))"
)
IS_PRIVILEGED = f"namespaceObject.metadata.?labels[?'{PRIVILEGED}'].orValue('') == 'true'"
# `namespace` is a reserved word, which Kubernetes versions escape differently. An index needs no escape.
VARIABLES = {
    "spec": _NEW,
    "home": "request.namespace",
    "cluster": f"variables.spec.?cluster.orValue('{LOCAL}')",
    "local": f"variables.cluster == '{LOCAL}'",
    "account": "variables.spec.?serviceAccount.?name.orValue(object.metadata.name)",
    "accountNamespace": f"variables.spec.?serviceAccount[?'namespace'].orValue({_OWN_NAMESPACE})",
    "bindings": "variables.spec.?bindings.orValue([])",
    # For each entry, what `Binding.places` gives.
    "bindingNamespaces": "variables.bindings.map(binding,"
    " binding.?clusterWide.orValue(false) || has(binding.namespaceSelector) ? dyn([''])"
    " : size(binding.?namespaces.orValue([])) > 0 ? binding.namespaces"
    f" : dyn([binding[?'namespace'].orValue({_ACCOUNT_NAMESPACE})]))",
    "restart": "variables.spec.?restart.orValue([])",
}


# One map for each namespace of each entry. The server takes long to compile a long expression, so the
# questions only pick from these. Past MAX_PLACES, an entry with several namespaces counts as cluster-wide.
_PLACES = {
    "fits": f"variables.bindingNamespaces.map(each, size(each)).sum() <= {MAX_PLACES}",
    "indexes": f"{list(range(MAX_BINDINGS))}"
    ".filter(index, variables.local && index < size(variables.bindings))",
    "widened": "variables.indexes.map(index,"
    " !variables.fits && size(variables.bindingNamespaces[index]) > 1)",
    "scopes": "variables.bindings.map(binding, binding.?clusterWide.orValue(false) ? 'cluster' : '')",
    "roles": "variables.bindings.map(binding, binding.?role.orValue(binding.?clusterRole.orValue('')))",
    "entries": "variables.indexes.map(index,"
    " (variables.widened[index] ? dyn(['']) : dyn(variables.bindingNamespaces[index])).map(place, {"
    "'where': string(place),"
    " 'field': '[' + string(index)"
    f" + (variables.widened[index] ? '], with over {MAX_PLACES} namespaces in all bindings,' : ']'),"
    " 'role': string(variables.roles[index]),"
    " 'roles': (has(variables.bindings[index].clusterRole) ? 'cluster'"
    " : string(variables.scopes[index])) + 'roles',"
    " 'bindings': string(variables.scopes[index]) + 'rolebindings'}))",
    # Kubernetes 1.30 has no `flatten`.
    "places": " + ".join(f"dyn(variables.entries[?{index}].orValue([]))" for index in range(MAX_BINDINGS)),
}


def managed_token_guard() -> list[Json]:
    policies = token_policies(MANAGED_TOKEN, ASKS_FOR_SOMETHING, VARIABLES, list(_stays_in_namespace()))
    return policies + _deletion_policy() + _privileged_label_policy()


def token_policies(kind: Kind, when: str, variables: Json, first: list[Json], *more: Json) -> list[Json]:
    """Three, since one could not pay for all the questions. Each begins with the checks in `first`."""

    def policy(suffix: str, variables: Json, *validations: Json, when: str = when) -> list[Json]:
        name, checks = f"tokenherd-{kind.name.lower()}{suffix}", (*first, *validations)
        return policy_with_binding(name, kind, when=when, variables=variables, validations=checks)

    has_rules = f"{variables['spec']}.?bindings.orValue([]).exists(binding, has(binding.rules))"
    return [
        *policy("", variables, *more, *_in_own_namespace(), *_account(), *_rules()),
        *policy("-bindings", variables | _PLACES, *_bindings()),
        *policy("-roles", variables | _PLACES, *_inline_roles(), when=f"{has_rules} && ({when})"),
    ]


def _deletion_policy() -> list[Json]:
    """With no finalizer, tokenherd never learns of a `deletionPolicy` that was set just before a deletion."""
    asked, applied = (
        f"dyn(oldObject).?{part}.?deletionPolicy.orValue('Delete')" for part in ("spec", "status")
    )
    return policy_with_binding(
        "tokenherd-managedtoken-deletion",
        MANAGED_TOKEN,
        operations=("DELETE",),
        when=f"dyn(oldObject).?status.?serviceAccountUID.hasValue() && {asked} != {applied}",
        variables={"asked": asked, "applied": applied},
        validations=[
            rule(
                "has(namespaceObject.metadata.deletionTimestamp)",
                "'tokenherd has not yet applied deletionPolicy: ' + variables.asked"
                " + '. Try again in a moment, or set it back to ' + variables.applied",
            )
        ],
    )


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
    stays_inside = {
        "spec.cluster": "variables.local",
        "spec.serviceAccount.namespace": f"{_ACCOUNT_NAMESPACE} == {_OWN_NAMESPACE}",
        "spec.bindings": f"variables.bindingNamespaces.all(each, each.all(place, place == {_OWN_NAMESPACE}))",
    }
    for field, inside in stays_inside.items():
        yield rule(
            f"{inside} || {IS_PRIVILEGED}",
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
    for part, empty in {"imagePullSecrets": "[]", "labels": "{}", "annotations": "{}"}.items():
        given = f"size({settings}.?{part}.orValue({empty})) > 0"
        yield _beside_account(f"{field}.{part}", "patch", "", "serviceaccounts", given, name)
    legacy = "variables.spec.?token.?legacy.orValue(false)"
    yield _beside_account("spec.token.legacy", "get", "", "secrets", legacy)


def _rules() -> Iterator[Json]:
    needed = (("escalate", "roles"), ("bind", "roles"), ("create", "roles"), ("create", "rolebindings"))
    for verb, resource in needed:
        yield _beside_account(
            "spec.rules", verb, RBAC_GROUP, resource, "size(variables.spec.?rules.orValue([])) > 0"
        )


def _in_place(index: int, verb: str, resource: str, *, named: bool = False, when: str = "") -> Json:
    """One expression can pay for only two questions, so there is no loop."""
    place = f"variables.places[{index}]"
    return permission(
        f"spec.bindings' + {place}.field + '",
        verb,
        RBAC_GROUP,
        f"{place}.{resource}",
        namespace=f"{place}.where",
        name=f"{place}.role" if named else "",
        when=f"size(variables.places) > {index}" + (when and f" && {place}.{when}"),
    )


def _bindings() -> Iterator[Json]:
    yield _at_most(MAX_BINDINGS, "bindings")
    for index in range(MAX_PLACES):
        yield _in_place(index, "bind", "roles", named=True)
        yield _in_place(index, "create", "bindings")


def _inline_roles() -> Iterator[Json]:
    for index in range(MAX_PLACES):
        for verb in ("escalate", "create"):
            yield _in_place(index, verb, "roles", when="role == ''")


def _at_most(limit: int, field: str) -> Json:
    """The CRD has the same limit, but an entry past the last one checked must not depend on that."""
    return rule(f"size(variables.{field}) <= {limit}", f"'spec.{field} may have at most {limit} entries'")
