"""The kinds and the RBAC of a new cluster. Running this module generates them again, from the sandbox."""

from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from tokenherd.model.objects import Json
from tokenherd.model.permissions import Resource

TABLE = Path(__file__).with_name("builtin.jsonl")


class Builtin(Struct):
    version: str
    kinds: dict[str, dict[str, Resource]]
    rbac: list[Json]


def load_builtin() -> Builtin:
    head, *entries = msgspec.json.Decoder().decode_lines(TABLE.read_bytes())
    kinds = {each["apiVersion"]: each["kinds"] for each in entries if "kinds" in each}
    rbac = [each for each in entries if "kind" in each]
    return msgspec.convert(head | {"kinds": kinds, "rbac": rbac}, Builtin)


async def generate(kubeconfig: str) -> bytes:
    """One entry a line, so that the difference between two versions can be read."""
    from tokenherd.kube.access.rbac import read_rbac
    from tokenherd.kube.auth.kubeconfig import load_config
    from tokenherd.kube.discovery import read_kinds, read_version
    from tokenherd.kube.http.transport import Transport

    async with Transport(load_config(kubeconfig)) as transport:
        entries: list[Any] = [{"version": (await read_version(transport)).partition("-")[0]}]
        served = (await read_kinds(transport)).served
        rbac = await read_rbac(transport)
    entries += [{"apiVersion": version, "kinds": served[version]} for version in sorted(served)]
    for each in sorted(
        rbac, key=lambda e: (e["kind"], e["metadata"].get("namespace", ""), e["metadata"]["name"])
    ):
        entries.append(each | {"rules": None} if each.get("aggregationRule") else each)
    return msgspec.json.Encoder(order="sorted").encode_lines(entries)


if __name__ == "__main__":
    import anyio

    from tokenherd.sandbox import Sandbox

    with Sandbox(controller_manager=False, nats=False) as sandbox:
        TABLE.write_bytes(anyio.run(generate, str(sandbox.kubeconfig)))
