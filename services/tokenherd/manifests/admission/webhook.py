"""What has the API server call the admission webhook, and has the guard's policies rely on it."""

import base64

from tokenherd.manifests.admission.managedtoken import ASKS_FOR_SOMETHING, managed_token_guard
from tokenherd.manifests.admission.policy import API_VERSION, BINDING, POLICY, WEBHOOK, writes_of
from tokenherd.model.api.authors import AUTHOR_KEYS, SEPARATOR, reason_key
from tokenherd.model.kinds import MANAGED_TOKEN, MANAGED_TOKEN_SET, RBAC_GROUP, REQUESTS
from tokenherd.model.objects import Json

NAME = "tokenherd"
VALIDATE, MUTATE = "validate", "mutate"  # The last part of each one's path.
_KINDS = (MANAGED_TOKEN, MANAGED_TOKEN_SET)


def webhook_configurations(url: str = "", ca_pem: str = "") -> list[Json]:
    """With no URL, the chart fills in its Service."""
    configurations = {MUTATE: _mutating_configuration(), VALIDATE: validating_configuration()}
    for path, configuration in configurations.items():
        at = {"url": f"{url.rstrip('/')}/{path}", "caBundle": base64.b64encode(ca_pem.encode()).decode()}
        configuration["webhooks"][0]["clientConfig"] = at if url else {"service": {"path": f"/{path}"}}
    return list(configurations.values())


def validating_configuration() -> Json:
    """It fails closed, so it is called only for a write that asks for something or claims an author."""
    claims = [f"({_changed(key)} && {_annotation(key)} != '')" for key in AUTHOR_KEYS.values()]
    # Setting a request back to an earlier value would make it that value's author's again.
    for each in REQUESTS:
        is_recorded = f"{_annotation(AUTHOR_KEYS[each])}.startsWith({_annotation(each)} + '{SEPARATOR}')"
        claims.append(f"({_changed(each)} && {is_recorded})")
    when = " || ".join((ASKS_FOR_SOMETHING, *claims))
    return _configuration(WEBHOOK, VALIDATE, when, failurePolicy="Fail", timeoutSeconds=10)


def _mutating_configuration() -> Json:
    """It only records authors. A revocation must not wait for it long, or fail with it."""
    keys = (*AUTHOR_KEYS.values(), *REQUESTS, *map(reason_key, REQUESTS))
    when = " || ".join(("oldObject == null", "object.spec != oldObject.spec", *map(_changed, keys)))
    settings = {"failurePolicy": "Ignore", "timeoutSeconds": 3, "reinvocationPolicy": "IfNeeded"}
    return _configuration("MutatingWebhookConfiguration", MUTATE, when, **settings)


def _configuration(kind: str, step: str, when: str, **settings: object) -> Json:
    webhook = {
        "name": f"{step}.{MANAGED_TOKEN.group}",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "matchPolicy": "Equivalent",
        "namespaceSelector": {},
        "objectSelector": {},
        "rules": [writes_of(each) for each in _KINDS],
        "matchConditions": [{"name": "needs-the-webhook", "expression": when}],
        **settings,
    }
    # AKS would otherwise add a namespaceSelector, and a guard that is narrowed counts as missing.
    metadata = {"name": NAME, "annotations": {"admissions.enforcer/disabled": "true"}}
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "webhooks": [webhook]}


def _annotation(key: str, of: str = "object") -> str:
    return f"{of}.metadata.?annotations[?'{key}'].orValue('')"


def _changed(key: str) -> str:
    return f"{_annotation(key)} != {_annotation(key, 'oldObject')}"


_WEBHOOK_ACTS = (
    "params != null && dyn(params).?webhooks.orValue([]).exists(webhook,"
    f" webhook.name == '{VALIDATE}.{MANAGED_TOKEN.group}' && webhook.failurePolicy == 'Fail'"
    " && [webhook.namespaceSelector, webhook.objectSelector]"
    ".all(selector, !has(selector.matchLabels) && !has(selector.matchExpressions)))"
)


def guard_with_webhook() -> list[Json]:
    """The same policies under the same names, which leave their questions about grants to the webhook.

    The API server takes up each object in its own time. So they take the webhook's configuration as their
    parameter: without it they refuse, and while it is weakened they ask those questions themselves.
    """
    documents, relaxed = managed_token_guard(), set()
    for policy in (each for each in documents if each["kind"] == POLICY):
        spec = policy["spec"]
        if about_grants := list(filter(_is_about_a_grant, spec["validations"])):
            relaxed.add(policy["metadata"]["name"])
            spec["paramKind"] = {"apiVersion": API_VERSION, "kind": WEBHOOK}
            spec["variables"].append({"name": "webhookActs", "expression": _WEBHOOK_ACTS})
            for validation in about_grants:
                validation["expression"] = f"variables.webhookActs || ({validation['expression']})"
    for binding in documents:
        if binding["kind"] == BINDING and binding["metadata"]["name"] in relaxed:
            binding["spec"]["paramRef"] = {"name": NAME, "parameterNotFoundAction": "Deny"}
    return documents


def _is_about_a_grant(validation: Json) -> bool:
    """Only what `webhook/grants.py` judges. A question about any other field stays with the policy."""
    names_a_grant = validation["messageExpression"].startswith(("'spec.rules", "'spec.bindings"))
    return bool(names_a_grant) and f"authorizer.group('{RBAC_GROUP}')" in validation["expression"]
