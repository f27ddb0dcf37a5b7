"""Joins a cluster to the hub. Each step first looks whether it is needed."""

from dataclasses import dataclass
from pathlib import Path

import anyio
import typer
from msgspec.structs import replace

from tokenherd.cli.cluster.connect import POLL_SECONDS, installation_on, open_hub
from tokenherd.cli.output import Styled, print_line, warn
from tokenherd.kube.auth.credentials import ConnectionConfig
from tokenherd.kube.auth.kubeconfig import server_url
from tokenherd.kube.auth.tls import parse_ca
from tokenherd.kube.clusters import administering
from tokenherd.kube.clusters.administering import cluster_uid, ref_of
from tokenherd.kube.clusters.hub import Hub, Registered
from tokenherd.kube.clusters.remote import Remote
from tokenherd.kube.http.transport import Transport
from tokenherd.kube.objects import status_of
from tokenherd.kube.tokens.reviews import refuses
from tokenherd.manifests import registration
from tokenherd.manifests.registration import ADDRESS_GIVEN, CLUSTER_UID
from tokenherd.manifests.remote_rbac import remote_manifests
from tokenherd.model.api import selectors
from tokenherd.model.api.cluster_labels import LEAVING
from tokenherd.model.api.selectors import Selector
from tokenherd.model.errors import TokenherdError
from tokenherd.model.events.reasons import Reason
from tokenherd.model.kinds import NAMESPACE
from tokenherd.model.marks import MANAGED_BY, PREFIX, PRIVILEGED
from tokenherd.model.objects import Endpoint, Snapshot
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.settings import Settings
from tokenherd.model.text.yaml import to_yaml
from tokenherd.model.tokens import delivery_in


@dataclass(frozen=True)
class Joining:
    name: str
    admin: ConnectionConfig
    labels: dict[str, str | None]  # None takes one off.
    given: Endpoint | None  # By --server.
    replace: bool

    def endpoint(self, registered: Registered | None = None) -> Endpoint:
        """An address that was given once stays, since the administrator's is known not to serve the hub."""
        kept = registered and ADDRESS_GIVEN in registered.annotations and registered.endpoint
        endpoint = self.given or kept or Transport(self.admin).endpoint()
        if not endpoint.server.startswith("https://"):
            raise TokenherdError(f"no token is sent to {endpoint.server}, which has no TLS: give --server")
        return endpoint


def parse_labels(given: tuple[str, ...]) -> dict[str, str | None]:
    labels: dict[str, str | None] = {}
    for text in given:
        key, equals, value = text.partition("=")
        if not (equals or key.endswith("-")):
            raise TokenherdError(f"--label must be KEY=VALUE, or KEY- to take one off, not {text!r}")
        key = key if equals else key[:-1]
        if fault := selectors.fault_in(Selector(match_labels={key: value})):
            raise TokenherdError(f"--label: {fault}")
        if key.startswith(PREFIX) or key == MANAGED_BY:
            raise TokenherdError(f"--label: {key} is tokenherd's own")
        labels[key] = value if equals else None
    return labels


def given_endpoint(admin: ConnectionConfig, server: str | None, ca_file: str | None) -> Endpoint | None:
    if not server:
        if ca_file:
            raise TokenherdError("--certificate-authority goes with --server")
        return None
    try:
        ca = (
            parse_ca(Path(ca_file).expanduser().read_bytes())
            if ca_file
            else Transport(admin).endpoint().ca_pem
        )
    except OSError as error:
        raise TokenherdError(f"the CA {ca_file} cannot be read: {error.strerror}") from None
    except ValueError as error:
        raise TokenherdError(f"the CA {ca_file} {error}") from None
    return Endpoint(str(server_url(server)).rstrip("/"), ca)


async def print_manifests(settings: Settings, joining: Joining) -> None:
    """It asks the hub only for a name that was not given."""
    installation, name, namespace = settings.name, joining.name, settings.namespace or ""
    if not settings.named:
        async with open_hub(settings) as hub:
            installation = await installation_on(hub, settings, await hub.registered())
    data = registration.bootstrap_data(name, installation, joining.endpoint(), "TOKEN")
    on_hub = (
        registration.privileged_namespace(namespace),
        registration.registration_secret(name, namespace, joining.labels, data),
        registration.own_credential(name, namespace, installation),
    )
    typer.echo(f"# On the cluster {name}\n{to_yaml(*remote_manifests(installation))}---")
    typer.echo("# On the hub. In the kubeconfig, TOKEN stands for a short-lived token of the account above.")
    typer.echo(to_yaml(*on_hub), nl=False)


async def add_cluster(settings: Settings, joining: Joining, timeout: float) -> bool:
    async with open_hub(settings) as hub, Transport(joining.admin) as transport:
        credential, every = await hub.credential_for(joining.name), await hub.registered()
        installation = await installation_on(hub, settings, every)
        remote, registered = Remote(joining.name, transport, installation), every.get(joining.name)
        endpoint, access = joining.endpoint(registered), await remote.access()
        uid, hub_uid = await cluster_uid(transport), await cluster_uid(hub.transport)
        namespace = await _check_hub(hub, joining.name, registered, credential)
        if not joining.replace:
            _check_identity(joining.name, registered, uid, endpoint)
            if remote.serves_another_hub(access, hub_uid):
                raise TokenherdError(
                    f"{remote.account} belongs to another hub that is also named {installation}, and the two "
                    "would delete each other's objects; if that hub is gone, add --replace"
                )
        if endpoint.insecure:
            warn(f"the certificate of {endpoint.server} is not verified, so its tokens can be intercepted")
        for other in every.values():
            if other is not registered and other.leads_to(uid, endpoint):
                warn(f"the same cluster is also registered as {other.name}")
                break

        for ref in await remote.grant_access(access, hub_uid):
            print_line(f"Applied {ref}.")
        if namespace.labels.get(PRIVILEGED) != "true":
            await administering.patch(
                hub.transport, namespace.ref, registration.privileged_namespace(hub.namespace)
            )
            print_line(f"Labelled {namespace.ref} {PRIVILEGED}=true on the hub.")
        is_current = (
            registered and registered.endpoint == endpoint and not await _lacks(hub, remote, credential)
        )
        await _register(hub, remote, joining, registered, installation, uid, None if is_current else endpoint)
        manifest = registration.own_credential(joining.name, hub.namespace, installation)
        ref = credential.ref if credential else ref_of(manifest, LOCAL)
        if not credential:
            await administering.create(hub.transport, ref, manifest)
            print_line(f"Applied {ref} on the hub.")
        return await _wait(hub, remote, ref, endpoint, timeout)


async def _check_hub(
    hub: Hub, name: str, registered: Registered | None, credential: Snapshot | None
) -> Snapshot:
    """Before anything is written. Returns tokenherd's namespace."""
    namespace = await hub.cluster.get(Ref(LOCAL, NAMESPACE.name, "", hub.namespace))
    if namespace is None:
        raise TokenherdError(
            f"the hub has no namespace {hub.namespace}: give tokenherd's with --own-namespace"
        )
    secret = hub.secret_ref(registration.secret_name(name))
    owner = replace(secret, kind="ManagedToken", name=registration.credential_name(name))
    for ref, ours in ((secret, registered and registered.bootstrap), (owner, credential)):
        if not ours and await hub.cluster.get(ref):
            raise TokenherdError(f"{ref} exists, and is not for the cluster {name}: choose another name")
    return namespace


def _check_identity(name: str, registered: Registered | None, uid: str, endpoint: Endpoint) -> None:
    if registered and registered.leads_to(uid, endpoint) is False:
        where = f", at {registered.endpoint.server}" if registered.endpoint else ""
        raise TokenherdError(
            f"{name} is the name of another cluster{where}; if this one was built in its place, add --replace"
        )


async def _register(
    hub: Hub,
    remote: Remote,
    joining: Joining,
    registered: Registered | None,
    installation: str,
    uid: str,
    new_endpoint: Endpoint | None,
) -> None:
    secret, name = registered.bootstrap if registered else None, joining.name
    annotations = {LEAVING: None, CLUSTER_UID: uid or None} | (
        {ADDRESS_GIVEN: "true"} if joining.given else {}
    )
    data = {}
    if new_endpoint or not secret:
        endpoint = joining.endpoint(registered)
        data = registration.bootstrap_data(name, installation, endpoint, await remote.bootstrap_token())
    if secret is None:
        manifest = registration.registration_secret(name, hub.namespace, joining.labels, data)
        manifest["metadata"]["annotations"] = {key: value for key, value in annotations.items() if value}
        await administering.create(hub.transport, ref := ref_of(manifest, LOCAL), manifest)
    else:
        metadata = secret.metadata
        pairs = ((metadata.labels or {}, joining.labels), (metadata.annotations or {}, annotations))
        if not data and all(has.get(key) == value for has, wanted in pairs for key, value in wanted.items()):
            return
        changes = {"labels": joining.labels, "annotations": annotations, "uid": metadata.uid}
        await administering.patch(
            hub.transport, ref := hub.secret_ref(metadata.name), {"metadata": changes, "data": data}
        )
    print_line(f"Applied {ref} on the hub{', with a token that lasts an hour' if data else ''}.")


async def _lacks(hub: Hub, remote: Remote, credential: Snapshot | None) -> str:
    """Why tokenherd has no working token of its own. A status can be older than the token's death."""
    if credential is None:
        return "Its ManagedToken was deleted."
    status = status_of(credential)
    if status.ready and status.ready.status != "True":
        return f"{status.ready.reason}: {status.ready.message}"
    secret = await hub.cluster.get(hub.secret_ref(status.secret_name)) if status.secret_name else None
    if secret and (delivery := delivery_in(secret)) and (token := await hub.cluster.token_in(secret)):
        record = delivery.token
        # The API server judges a token by its caches, which can be behind what it has stored.
        account, anchor = (
            await remote.cluster.get(record.account),
            await remote.cluster.get(record.anchor_ref),
        )
        stands = account and anchor and (account.uid, anchor.uid) == (record.account_uid, record.anchor_uid)
        if stands and not await refuses(remote.cluster, token, delivery.audiences):
            return ""
    return "It has issued itself no working token. Is tokenherd running?"


async def _wait(hub: Hub, remote: Remote, ref: Ref, endpoint: Endpoint, timeout: float) -> bool:
    deadline = anyio.current_time() + timeout
    while True:
        credential = await hub.cluster.get(ref)
        why = await _lacks(hub, remote, credential)
        status = status_of(credential) if credential else None
        if status and not why and status.server == endpoint.server:
            renewal = f"tokenherd's credential lasts until {status.expires_at}, and renews itself."
            print_line(Styled(f"The cluster {remote.name} is served.", "green"), f" {renewal}")
            return True
        if anyio.current_time() >= deadline:
            break
        await anyio.sleep(POLL_SECONDS)
    why = why or "It has not taken up the new address. Is tokenherd running?"
    print_line(Styled(f"The cluster {remote.name} is registered, but not served yet.", "red"), f" {why}")
    if why.startswith(Reason.CLUSTER_UNREACHABLE):
        print_line("If the hub reaches it at another address than you do, run this again with --server URL.")
    elif why.startswith(Reason.CLUSTER_UNKNOWN):
        print_line(f"tokenherd must run with TOKENHERD_NAME, and with TOKENHERD_NAMESPACE={hub.namespace}.")
    return False
