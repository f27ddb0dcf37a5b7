"""Which NATS a command reads, and the way to the chart's own through the API server."""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Literal
from urllib.parse import quote

from tokenherd.bus.auth import Tunnel, tunnelled
from tokenherd.bus.connection import BusError, without_credentials
from tokenherd.cli.chart.release import Release, find_release, labelled
from tokenherd.cli.connect import local_config
from tokenherd.cli.options import installation_name
from tokenherd.embedded_nats.private import find_private_nats
from tokenherd.kube.auth.schema import Opaque
from tokenherd.kube.errors import ApiError, KubeError
from tokenherd.kube.http.transport import Transport
from tokenherd.kube.objects import read_secret
from tokenherd.kube.port_forward import port_forward
from tokenherd.model.errors import TokenherdError
from tokenherd.model.objects import Json
from tokenherd.model.settings import DEFAULT_NATS_URL

Login = Literal["audit", "services"]  # The keys of the chart's Secret.
_USERS = {"audit": "audit", "services": "tokenherd"}
_PORT = 4222


class NatsOptions(Opaque, frozen=True):
    """What the command was given."""

    url: str | None
    name: str | None
    kubeconfig: str | None
    context: str | None
    own_namespace: str | None = None


class NatsAddress(Opaque, frozen=True):
    url: str  # It may hold a password.
    shown: str


class NotInCluster(TokenherdError):
    """No NATS of the chart was found."""


class NotAllowed(TokenherdError):
    """It was found, and the caller may not reach it."""


@asynccontextmanager
async def reach_nats(given: NatsOptions, login: Login = "audit") -> AsyncIterator[NatsAddress]:
    """The one that is named, else a running `tokenherd run`'s, else the chart's, else the default address.

    A BusError from the block comes out as an error that says which it was.
    """
    async with AsyncExitStack() as stack:
        name = installation_name(given.name)
        url = given.url or find_private_nats(name)
        # Whoever has set a login has a way to NATS of their own.
        if url or os.environ.get("NATS_USER") or os.environ.get("NATS_CREDS"):
            address = NatsAddress(url or DEFAULT_NATS_URL, without_credentials(url or DEFAULT_NATS_URL))
        else:
            try:
                address = await _open_the_charts(stack, given, login)
            except NotInCluster as why:
                address = NatsAddress(
                    DEFAULT_NATS_URL, f"{DEFAULT_NATS_URL} (NATS_URL is not set, and {why})"
                )
        try:
            yield address
        except BusError as error:
            raise TokenherdError(f"cannot read from NATS at {address.shown}: {error}") from None


async def _open_the_charts(stack: AsyncExitStack, given: NatsOptions, login: Login) -> NatsAddress:
    try:
        config = local_config(given.kubeconfig, given.context)
    except TokenherdError as error:
        if given.context:
            raise
        raise NotInCluster(str(error)) from None
    transport = await stack.enter_async_context(Transport(config))
    try:
        release = await find_release(transport, given.name, given.own_namespace)
        pods = await labelled(transport, "v1", "pods", release.namespace, release.instance, "nats")
    except KubeError as error:
        raise NotInCluster(str(error)) from None
    namespace = release.namespace
    if not pods:
        lack = "you may not list the pods" if pods is None else "the chart runs no NATS"
        raise NotInCluster(f"{lack} in the namespace {namespace}")
    pods.sort(key=lambda pod: not _is_ready(pod))
    names = [pod["metadata"]["name"] for pod in pods]
    shown = f"the pod {namespace}/{names[0]}"
    try:
        password, tunnel = await _credentials(transport, release, pods[0], login)
        port = await stack.enter_async_context(port_forward(transport, namespace, names, _PORT))
    except ApiError as error:
        if error.status != 403:
            raise TokenherdError(f"cannot reach NATS in {shown}: {error}") from None
        needs = "get on the Secret with its passwords, and get and create on pods/portforward"
        raise NotAllowed(f"cannot reach NATS in {shown}: {error}; this needs {needs}") from None
    stack.enter_context(tunnelled(tunnel))
    return NatsAddress(f"nats://{_USERS[login]}:{quote(password, safe='')}@127.0.0.1:{port}", shown)


async def _credentials(
    transport: Transport, release: Release, pod: Json, login: Login
) -> tuple[bytes, Tunnel]:
    """The pod says which Secrets it was started with."""

    async def value(name: str, key: str) -> bytes:
        secret = await read_secret(transport, release.namespace, name)
        if not (secret and secret.data.get(key)):
            raise TokenherdError(
                f"NATS needs the key {key} of the Secret {release.namespace}/{name}, which is missing"
            )
        return secret.data[key]

    variables = {each["name"]: each for each in pod["spec"]["containers"][0].get("env", ())}
    source = variables.get(f"{login.upper()}_PASSWORD", {}).get("valueFrom", {}).get("secretKeyRef")
    if not source:
        raise TokenherdError(
            f"the pod {pod['metadata']['name']} names no Secret with a password: set NATS_URL"
        )
    password = await value(source["name"], source["key"])
    tls = next((each.get("secret") for each in pod["spec"].get("volumes", ()) if each["name"] == "tls"), None)
    if not tls:
        return password, Tunnel()
    host = f"{pod['metadata']['name'].rpartition('-')[0]}.{release.namespace}.svc"
    # That Secret holds the server's key too, so a reader may be given the CA alone.
    ca = b"" if os.environ.get("NATS_CA") else await value(tls["secretName"], "ca.crt")
    return password, Tunnel(host, ca.decode(errors="replace"))


def _is_ready(pod: Json) -> bool:
    conditions = pod.get("status", {}).get("conditions", ())
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)
