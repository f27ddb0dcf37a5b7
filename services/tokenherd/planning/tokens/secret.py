"""The keys, labels and annotations of a delivered Secret."""

import base64

import msgspec

from tokenherd.model.objects import Json, Snapshot
from tokenherd.model.secret_keys import Form
from tokenherd.model.text import versioned_json
from tokenherd.model.text.names import fingerprint
from tokenherd.model.text.yaml import to_yaml
from tokenherd.model.tokens import DELIVERY, Delivery, TokenRecord, delivery_in, digest_of, token_digest
from tokenherd.planning.desired import SecretTemplate

_FORMAT_LABELS = {
    "argocd": {"argocd.argoproj.io/secret-type": "cluster"},
    "flux": {"reconcile.fluxcd.io/watch": "Enabled"},
}


def template_digest(template: SecretTemplate) -> str:
    return fingerprint(versioned_json.dump(template))


def asked_metadata(template: SecretTemplate) -> Json:
    return {
        "labels": template.labels | _FORMAT_LABELS.get(template.format, {}),
        "annotations": template.annotations,
    }


def replaces_argocds_own(template: SecretTemplate) -> bool:
    """Argo CD's built-in destination `in-cluster` gives way to any cluster Secret with its address."""
    return (
        template.format == "argocd"
        and template.endpoint.server.rstrip("/") == "https://kubernetes.default.svc"
    )


def secret_body(
    template: SecretTemplate,
    seen: Snapshot | None,
    token: str,
    record: TokenRecord,
    audiences: tuple[str, ...],
    previous: str | None,
    adopted: dict[str, str] | None = None,
) -> Json:
    """The data and the annotation that describes it, to be stored in one write.

    `adopted` has the keys of a Secret that someone else made, with the token in them already.
    """
    data = adopted or {key: _base64(value) for key, value in _values(template, token, record).items()}
    labels, annotations = asked_metadata(template).values()
    delivery = Delivery(
        v=versioned_json.FORMAT,
        token=record,
        keys=tuple(data),
        digest=digest_of(data, data),
        layout=template_digest(template),
        audiences=audiences,
        previous=previous,
        labels=tuple(labels),
        annotations=tuple(annotations),
        token_digest=token_digest(token) if template.format == "argocd" else "",
        forms=template.keys,
    )
    annotations = annotations | {DELIVERY: versioned_json.dump(delivery)}
    if seen is None:
        return {
            "metadata": {"labels": labels, "annotations": annotations},
            "type": template.type,
            "data": data,
        }
    if adopted:
        return {"metadata": {"annotations": annotations}, "data": data}
    # In a patch, null takes out what we put there before and no longer want.
    before = delivery_in(seen) or delivery
    metadata = {
        "labels": dict.fromkeys(before.labels) | labels,
        "annotations": dict.fromkeys(before.annotations) | annotations,
    }
    return {"metadata": metadata, "data": dict.fromkeys((*before.keys, "expiration")) | data}


def _values(template: SecretTemplate, token: str, record: TokenRecord) -> dict[str, str]:
    if template.keys:
        return template.data | {
            key: _value(form, template, token, record) for key, form in template.keys.items()
        }
    values = {
        "token": token,
        **({} if record.legacy else {"expiration": record.expires_at}),
        "ca.crt": template.endpoint.ca_pem,
        "kubeconfig": kubeconfig_for(template, token, template.mount_path),
        "serviceaccount_namespace": record.account.namespace,
        "serviceaccount_name": record.account.name,
        "serviceaccount_uid": record.account_uid,
    }
    if template.format == "flux":
        # A file's path would mean Flux's own pod.
        values["value"] = kubeconfig_for(template, token, None)
    if template.format == "argocd":
        values |= {"server": template.endpoint.server.rstrip("/"), "config": _argocd_config(template, token)}
        name = "in-cluster" if replaces_argocds_own(template) else template.account.cluster
        return {"name": name} | template.data | values
    return template.data | values


def _value(form: Form, template: SecretTemplate, token: str, record: TokenRecord) -> str:
    match form:
        case "token":
            return token
        case "kubeconfig":
            return kubeconfig_for(template, token, template.mount_path)
        case "argocd":
            return _argocd_config(template, token)
        case "ca":
            return template.endpoint.ca_pem
        case "server":
            return template.endpoint.server.rstrip("/")
        case "expiration":
            return record.expires_at


def _argocd_config(template: SecretTemplate, token: str) -> str:
    endpoint = template.endpoint
    tls = {"caData": _base64(endpoint.ca_pem), "serverName": endpoint.tls_server_name}
    config = {
        "bearerToken": token,
        "tlsClientConfig": {"insecure": endpoint.insecure, **_filled(tls)},
        **_filled({"proxyUrl": endpoint.proxy_url}),
    }
    return msgspec.json.encode(config).decode()


def kubeconfig_for(template: SecretTemplate, token: str, mount_path: str | None) -> str:
    account, endpoint = template.account, template.endpoint
    cluster = {
        "server": endpoint.server,
        "certificate-authority-data": _base64(endpoint.ca_pem),
        "tls-server-name": endpoint.tls_server_name,
        "insecure-skip-tls-verify": endpoint.insecure,
        "proxy-url": endpoint.proxy_url,
    }
    if mount_path is None:
        # Distinct names, so that several such files can be merged.
        cluster_name = user_name = context_name = f"{account.cluster}-{account.namespace}-{account.name}"
        user, scope = {"token": token}, {"namespace": account.namespace}
    else:
        # The names that Open Cluster Management's agents look for.
        cluster_name, user_name, context_name = "cluster", "user", "context"
        user, scope = {"tokenFile": f"{mount_path.rstrip('/')}/token"}, {}
    context = {"cluster": cluster_name, "user": user_name, **scope}
    return to_yaml(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": cluster_name, "cluster": _filled(cluster)}],
            "users": [{"name": user_name, "user": user}],
            "contexts": [{"name": context_name, "context": context}],
            "current-context": context_name,
        }
    )


def _filled(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value}


def _base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()
