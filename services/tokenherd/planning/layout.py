"""The keys of a delivered Secret."""

import base64

from tokenherd.model import stored
from tokenherd.model.names import fingerprint
from tokenherd.model.snapshot import Json
from tokenherd.model.tokens import DELIVERY, Delivery, TokenRecord, digest_of
from tokenherd.model.yamltext import to_yaml
from tokenherd.planning.wanted import Layout


def layout_digest(layout: Layout) -> str:
    return fingerprint(stored.dump(layout))


def secret_body(
    layout: Layout, token: str, record: TokenRecord, audiences: tuple[str, ...], previous: str | None
) -> Json:
    """The data and the annotation that describes it, to be stored in one write."""
    values = {
        "token": token,
        "expiration": record.expires_at,
        "ca.crt": layout.endpoint.ca_pem,
        "kubeconfig": kubeconfig(layout, token),
        "serviceaccount_namespace": record.account.namespace,
        "serviceaccount_name": record.account.name,
        "serviceaccount_uid": record.account_uid,
    }
    data = {key: _base64(value) for key, value in values.items()}
    delivery = Delivery(
        stored.FORMAT, record, tuple(data), digest_of(data, data), layout_digest(layout), audiences, previous
    )
    return {"metadata": {"annotations": {DELIVERY: stored.dump(delivery)}}, "data": data}


def kubeconfig(layout: Layout, token: str) -> str:
    account, endpoint = layout.account, layout.endpoint
    cluster = {
        "server": endpoint.server,
        "certificate-authority-data": _base64(endpoint.ca_pem),
        "tls-server-name": endpoint.tls_server_name,
        "insecure-skip-tls-verify": endpoint.insecure,
        "proxy-url": endpoint.proxy_url,
    }
    if layout.mount_path is None:
        # Distinct names, so that several such files can be merged.
        cluster_name = user_name = context_name = f"{account.cluster}-{account.namespace}-{account.name}"
        user, scope = {"token": token}, {"namespace": account.namespace}
    else:
        # The names that Open Cluster Management's agents look for.
        cluster_name, user_name, context_name = "cluster", "user", "context"
        user, scope = {"tokenFile": f"{layout.mount_path.rstrip('/')}/token"}, {}
    return to_yaml(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": cluster_name, "cluster": {k: v for k, v in cluster.items() if v}}],
            "users": [{"name": user_name, "user": user}],
            "contexts": [
                {"name": context_name, "context": {"cluster": cluster_name, "user": user_name, **scope}}
            ],
            "current-context": context_name,
        }
    )


def _base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()
