"""Secrets in the forms that other tools write, as arguments for `Kube.create`."""

import base64
import gzip
import json

from tests.support.herd import kubeconfig_text
from tests.support.waiting import eventually

SERVER = "https://127.0.0.1:6443"


def secret(labels=None, type="Opaque", annotations=None, **data):
    encoded = {
        key: base64.b64encode(value if isinstance(value, bytes) else value.encode()).decode()
        for key, value in data.items()
    }
    return {
        "metadata": {"labels": labels or {}, "annotations": annotations or {}},
        "type": type,
        "data": encoded,
    }


def argo_cluster(token, name="prod", server=SERVER):
    config = json.dumps({"bearerToken": token, "tlsClientConfig": {"insecure": False}})
    return secret({"argocd.argoproj.io/secret-type": "cluster"}, name=name, server=server, config=config)


def flux_kubeconfig(token):
    return secret(**{"value.yaml": kubeconfig_text(SERVER, "a CA", token)})


def istio_remote(token, name="east"):
    return secret({"istio/multiCluster": "true"}, **{name: kubeconfig_text(SERVER, "a CA", token)})


def helm_release(name, manifest, templates=()):
    files = [
        {"name": "templates/it.yaml", "data": base64.b64encode(each.encode()).decode()} for each in templates
    ]
    release = json.dumps({"name": name, "chart": {"templates": files}, "manifest": manifest, "version": 1})
    labels = {"owner": "helm", "name": name, "version": "1", "status": "deployed"}
    return secret(labels, "helm.sh/release.v1", release=base64.b64encode(gzip.compress(release.encode())))


def pull_secret(token):
    registry = {"registry:5000": {"auth": base64.b64encode(f"<token>:{token}".encode()).decode()}}
    return secret(type="kubernetes.io/dockercfg", **{".dockercfg": json.dumps(registry)})


def make_legacy_token(kube, account, name):
    where = f"{account.partition('/')[0]}/{name}"
    metadata = {"annotations": {"kubernetes.io/service-account.name": account.partition("/")[2]}}
    kube.create("Secret", where, metadata, type="kubernetes.io/service-account-token")
    return eventually(lambda: kube.secret(where).get("token"), "a legacy token")
