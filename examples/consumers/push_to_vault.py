"""Copies each new token of one namespace into Vault, at secret/<namespace>/<the Secret's name>.

Settings: NAMESPACE, VAULT_ADDR and VAULT_TOKEN. It needs `get` on that namespace's Secrets.
"""

import asyncio
import base64
import os

import aiohttp
from kubernetes_asyncio import client, config

from tokenherd import audit

NAMESPACE, VAULT = os.environ["NAMESPACE"], os.environ["VAULT_ADDR"].rstrip("/")


async def main() -> None:
    await config.load_config()
    headers = {"X-Vault-Token": os.environ["VAULT_TOKEN"]}
    async with client.ApiClient() as cluster, aiohttp.ClientSession(headers=headers) as vault:

        async def push(event: audit.Event) -> None:
            if event.data.secret is None:  # Only a forged one lacks it.
                return
            # An event holds no token. Reading the Secret now also makes a late or repeated event harmless.
            try:
                secret = await client.CoreV1Api(cluster).read_namespaced_secret(
                    event.data.secret.name, NAMESPACE
                )
            except client.ApiException as error:
                if error.status == 404:
                    return
                raise
            # Whoever can write to NATS can forge an event, and name any Secret in it.
            if "tokenherd.io/delivery" not in (secret.metadata.annotations or {}):
                return
            keys = secret.data.keys() & {"token", "kubeconfig", "expiration"}
            data = {key: base64.b64decode(secret.data[key]).decode() for key in keys}
            url = f"{VAULT}/v1/secret/data/{NAMESPACE}/{secret.metadata.name}"
            async with vault.post(url, json={"data": data}) as response:
                response.raise_for_status()

        await audit.subscribe(
            push, types=["token.issued"], namespace=NAMESPACE, since="start", durable=f"vault-{NAMESPACE}"
        )


asyncio.run(main())
