"""Building a ValidatingAdmissionPolicy, and checking an installed one against it.

The server's defaults are written out, so that a policy reads back equal.
"""

from collections.abc import Iterable, Mapping

from tokenherd.model.kinds import Kind
from tokenherd.model.objects import Json

API_VERSION = "admissionregistration.k8s.io/v1"
POLICY, BINDING = "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"
WEBHOOK = "ValidatingWebhookConfiguration"
PLURALS = {
    POLICY: "validatingadmissionpolicies",
    BINDING: "validatingadmissionpolicybindings",
    WEBHOOK: "validatingwebhookconfigurations",
}
_WRITES = ("CREATE", "UPDATE")
_DECISIVE = ("failurePolicy", "matchConstraints", "matchConditions", "variables", "validations", "paramKind")


def policy_with_binding(
    name: str,
    kind: Kind,
    *,
    when: str,
    variables: Mapping[str, str],
    validations: Iterable[Json],
    subresources: Iterable[str] = (),
    operations: Iterable[str] = _WRITES,
) -> list[Json]:
    """The server's cost budget allows a policy 28 questions to the authorizer."""
    policy = {
        "failurePolicy": "Fail",
        "matchConstraints": {
            "matchPolicy": "Equivalent",
            "namespaceSelector": {},
            "objectSelector": {},
            "resourceRules": [writes_of(kind, subresources, operations)],
        },
        "matchConditions": [{"name": "asks-for-something", "expression": when}],
        "variables": [{"name": key, "expression": value} for key, value in variables.items()],
        "validations": list(validations),
    }
    specs = {POLICY: policy, BINDING: {"policyName": name, "validationActions": ["Deny"]}}
    return [
        {"apiVersion": API_VERSION, "kind": kind_name, "metadata": {"name": name}, "spec": spec}
        for kind_name, spec in specs.items()
    ]


def writes_of(kind: Kind, subresources: Iterable[str] = (), operations: Iterable[str] = _WRITES) -> Json:
    return {
        "apiGroups": [kind.group],
        "apiVersions": ["*"],
        "operations": list(operations),
        "resources": [kind.plural, *(f"{kind.plural}/{each}" for each in subresources)],
        "scope": "*",
    }


def rule(holds: str, otherwise: str) -> Json:
    """Both are CEL: a condition, and the text of the refusal."""
    return {"expression": holds, "messageExpression": otherwise, "reason": "Forbidden"}


def permission(
    field: str, verb: str, group: str, resource: str, *, namespace: str, name: str = "", when: str = ""
) -> Json:
    """Asks the authorizer about the author.

    `resource`, `namespace`, `name` and `when` are CEL. A namespace that comes out empty is the whole cluster.
    """
    plural, _, subresource = resource.partition("/")
    target = f".resource({plural}').subresource('{subresource})" if subresource else f".resource({resource})"
    named = f".name({name})" if name else ""
    allowed = f"authorizer.group('{group}'){target}.namespace({namespace}){named}.check('{verb}').allowed()"
    words = [
        f"'{field} needs a permission that you lack: {verb} '",
        resource,
        *([f"'.{group}'"] if group else []),
        *([f"({name} == '' ? '' : ' named ' + {name})"] if name else []),
        f"({namespace} == '' ? ' cluster-wide' : ' in the namespace ' + {namespace})",
    ]
    return rule(f"!({when}) || {allowed}" if when else allowed, _concatenated(words))


def _concatenated(words: list[str]) -> str:
    return " + ".join(words).replace("' + '", "")


def flaw_in(installed: Json, expected: Json) -> str:
    """Empty if there is none. An older policy does not know a newer version's fields."""
    if expected["kind"] == WEBHOOK:
        differs = _decisive_webhooks(installed) != _decisive_webhooks(expected)
        return "is narrowed, fails open, or is not that of this version of tokenherd" if differs else ""
    spec, wanted = installed.get("spec") or {}, expected["spec"]
    if expected["kind"] == POLICY:
        differs = any(spec.get(part) != wanted.get(part) for part in _DECISIVE)
        return "is not the one of this version of tokenherd" if differs else ""
    if spec.get("policyName") != wanted["policyName"] or "Deny" not in spec.get("validationActions", ()):
        return "does not deny by its policy"
    if "paramRef" in wanted and spec.get("paramRef") != wanted["paramRef"]:
        return "has another parameter than the webhook's configuration"
    limits = spec.get("matchResources") or {}
    is_narrowed = any(value for name, value in limits.items() if name != "matchPolicy")
    return "applies to only some objects" if is_narrowed else ""


def _decisive_webhooks(configuration: Json) -> list[Json]:
    """Where a webhook runs, and how long it may take, are the administrator's to choose."""
    return [
        {key: value for key, value in webhook.items() if key not in ("clientConfig", "timeoutSeconds")}
        for webhook in configuration.get("webhooks") or ()
    ]
