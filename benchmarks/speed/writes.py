"""The writes that an owner needs, and a bare client, for the floor and the kopf operator."""

import base64
import json
import os
import secrets
import ssl

import aiohttp

ADDONS = "/apis/addon.open-cluster-management.io/v1beta1", "managedclusteraddons"
TOKENS = "/apis/tokenherd.io/v1alpha1", "managedtokens"
RBAC = "rbac.authorization.k8s.io"
LABEL = "addon.open-cluster-management.io/name"


class Client:
    def __init__(self, settings=os.environ):
        trust = ssl.create_default_context(cadata=settings["BENCH_CA"])
        self.session = aiohttp.ClientSession(
            settings["BENCH_SERVER"],
            connector=aiohttp.TCPConnector(ssl=trust),
            headers={"Authorization": f"Bearer {settings['BENCH_TOKEN']}"},
            timeout=aiohttp.ClientTimeout(),
        )

    async def call(self, method, path, body=None):
        headers = {
            "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json"
        }
        async with self.session.request(
            method, path, data=body and json.dumps(body), headers=headers
        ) as answer:
            if answer.status == 409 and method == "POST":
                return await self.call("GET", f"{path}/{body['metadata']['name']}")
            answer.raise_for_status()
            return await answer.json()


def path_of(api, namespace, name=""):
    return f"{api[0]}/namespaces/{namespace}/{api[1]}/{name}".rstrip("/")


async def serve_addon(client, namespace, name, *, account_only=False):
    labels = {LABEL: name, "addon.open-cluster-management.io/token-infrastructure": "true"}
    account = {"metadata": {"name": f"{name}-agent", "labels": labels}}
    uid = (await client.call("POST", f"/api/v1/namespaces/{namespace}/serviceaccounts", account))["metadata"][
        "uid"
    ]
    if not account_only:
        metadata, root = (
            {"name": f"{name}-token-role", "labels": labels},
            f"/apis/{RBAC}/v1/namespaces/{namespace}",
        )
        tokens = {"apiGroups": [""], "resources": ["serviceaccounts/token"]}
        rules = [
            tokens | {"verbs": ["create"], "resourceNames": [f"{name}-agent"]},
            tokens | {"verbs": ["subscribe"]},
        ]
        await client.call("POST", f"{root}/roles", {"metadata": metadata, "rules": rules})
        groups = [
            {"kind": "Group", "name": f"{prefix}open-cluster-management:{namespace}"}
            for prefix in ("system:", "")
        ]
        role = {"apiGroup": RBAC, "kind": "Role", "name": metadata["name"]}
        await client.call(
            "POST", f"{root}/rolebindings", {"metadata": metadata, "roleRef": role, "subjects": groups}
        )
    message = f"ServiceAccount {namespace}/{name}-agent (UID: {uid}) is ready"
    status = {"conditions": [_true("TokenInfrastructureReady", message)]}
    await client.call("PATCH", path_of(ADDONS, namespace, name) + "/status", {"status": status})


async def serve_token(client, namespace, name, *, account_only=False):
    """`account_only` is for a repair, in which the Secret is there already."""
    root = f"/api/v1/namespaces/{namespace}"
    account = await client.call(
        "POST", f"{root}/serviceaccounts", {"metadata": {"name": name, "labels": {LABEL: name}}}
    )
    anchor = (
        await client.call("POST", f"{root}/secrets", {"metadata": {"name": f"a-{secrets.token_hex(8)}"}})
    )["metadata"]
    bound = {"apiVersion": "v1", "kind": "Secret", "name": anchor["name"], "uid": anchor["uid"]}
    minted = await client.call(
        "POST", f"{root}/serviceaccounts/{name}/token", {"spec": {"boundObjectRef": bound}}
    )
    token = minted["status"]["token"]
    token_id = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["jti"]
    await client.call(
        "PATCH", f"{root}/secrets/{anchor['name']}", {"metadata": {"labels": {"token-id": token_id}}}
    )
    ca = os.environ["BENCH_CA"]
    secret = {
        "metadata": {"name": f"{name}-token"},
        "stringData": {"token": token, "ca.crt": ca, "kubeconfig": ca + token},
    }
    await client.call(
        *(("PATCH", f"{root}/secrets/{name}-token") if account_only else ("POST", f"{root}/secrets")), secret
    )
    status = {"serviceAccountUID": account["metadata"]["uid"], "conditions": [_true("Ready", "")]}
    await client.call("PATCH", path_of(TOKENS, namespace, name) + "/status", {"status": status})


def _true(kind, message):
    return {
        "type": kind,
        "status": "True",
        "reason": kind,
        "message": message,
        "lastTransitionTime": "2020-01-01T00:00:00Z",
    }


WORKLOADS = {"addon": (ADDONS, serve_addon), "managedtoken": (TOKENS, serve_token)}
