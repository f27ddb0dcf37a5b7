"""Takes a cluster out of the fleet.

Its ManagedTokens are deleted first, so that tokenherd kills their tokens and publishes the audit events.
The administrator's credential then removes what is left. The registration goes last, so that a command that
was interrupted can be run again.
"""

from collections.abc import Container, Iterable
from dataclasses import dataclass

import anyio

from tokenherd.cli.cluster.connect import POLL_SECONDS, installation_on, open_hub
from tokenherd.cli.output import Styled, confirm, print_line, warn
from tokenherd.concurrency import for_each
from tokenherd.kube.auth.credentials import ConnectionConfig
from tokenherd.kube.clusters import administering
from tokenherd.kube.clusters.administering import cluster_uid
from tokenherd.kube.clusters.hub import Hub, Registered
from tokenherd.kube.clusters.remote import Remote
from tokenherd.kube.errors import Unreachable
from tokenherd.kube.http.transport import Transport
from tokenherd.kube.objects import status_of
from tokenherd.manifests.registration import bootstrap_data, cluster_of
from tokenherd.manifests.remote_rbac import remote_account
from tokenherd.model.api.cluster_labels import LEAVING
from tokenherd.model.api.managedtoken import LiveToken
from tokenherd.model.errors import TokenherdError
from tokenherd.model.objects import Json, Snapshot
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.settings import Settings
from tokenherd.model.text.phrases import counted, some_of
from tokenherd.model.tokens import TOKEN_ID

NAMESPACE_SECONDS = 15  # The namespace controller itself waits 5 s.
_SHOWN = 20


@dataclass(frozen=True)
class Leaving:
    name: str
    admin: ConnectionConfig | None  # None: forget it.
    yes: bool
    dry_run: bool
    timeout: float


async def remove_cluster(settings: Settings, leaving: Leaving) -> bool:
    async with open_hub(settings) as hub:
        removal = _Removal(hub, leaving, await hub.owners(), await hub.registered())
        if leaving.admin is None:
            return await removal.forget(settings)
        installation = await installation_on(hub, settings, removal.every)
        async with Transport(leaving.admin) as transport:
            return await removal.clean_up(Remote(leaving.name, transport, installation), installation)


class _Removal:
    def __init__(
        self, hub: Hub, leaving: Leaving, owners: list[Snapshot], every: dict[str, Registered]
    ) -> None:
        self._hub, self._leaving, self._name, self.every = hub, leaving, leaving.name, every
        self._registered = every.get(leaving.name)
        self._names_in_use = {*every, *map(cluster_of, owners)} - {LOCAL}
        self._owners = [owner for owner in owners if cluster_of(owner) == leaving.name]
        # Also those of owners that have moved away.
        self._tokens = [
            token
            for owner in owners
            for token in status_of(owner).live_tokens
            if token.anchor_ref and token.anchor_ref.cluster == leaving.name
        ]

    async def forget(self, settings: Settings) -> bool:
        self._require_known()
        self._show_hub()
        if self._agreed(
            f"forget the cluster {self._name} and delete {counted(len(self._owners), 'ManagedToken')}"
        ):
            await self._announce({})
            await self._delete_owners()
            await self._unregister()
            print_line(Styled(f"The cluster {self._name} is forgotten.", "green"))
        account = remote_account(settings.name if settings.named else "NAME")
        accounts = sorted(
            {text.partition(":")[2] for each in self._owners if (text := status_of(each).service_account)}
        )
        last = max((token.expires_at for token in self._tokens if token.expires_at), default="")
        print_line("If it still exists, these may be left on it:")
        print_line(f"  the ServiceAccount, ClusterRole and ClusterRoleBinding {account}")
        if accounts:
            print_line(f"  the ServiceAccounts {some_of(accounts, _SHOWN)}, with their Roles and bindings")
        if last:
            print_line(f"  {counted(len(self._tokens), 'token')}, of which the last works until {last}")
        print_line(f"`tokenherd cluster remove {self._name} --remote-kubeconfig FILE` removes them even now.")
        _warn_of_legacy(self._tokens)
        return True

    async def clean_up(self, remote: Remote, installation: str) -> bool:
        try:
            access, uid = await remote.access(), await cluster_uid(remote.transport)
        except Unreachable as error:
            raise TokenherdError(f"{error}; if the cluster no longer exists, use --forget") from None
        endpoint, hub_uid = remote.transport.endpoint(), await cluster_uid(self._hub.transport)
        if self._registered and self._registered.leads_to(uid, endpoint) is False:
            raise TokenherdError(
                f"{endpoint.server} is not the cluster that is registered as {self._name}; "
                "if that one no longer exists, use --forget"
            )
        if remote.serves_another_hub(access, hub_uid):
            raise TokenherdError(f"{remote.account} belongs to another hub that is also named {installation}")
        made, names = await remote.made()
        names = (
            names & self._names_in_use
            | {each.name for each in self.every.values() if each.leads_to(uid, endpoint)}
        ) - {self._name}
        if names and not (self._registered or made):
            raise TokenherdError(
                f"{endpoint.server} is the cluster {min(names)}, and has nothing of {self._name}"
            )
        if not (made or access):
            self._require_known()

        self._show_hub()
        self._show_remote(
            [seen for seen in made if not remote.is_to_stay(seen)], [] if names else list(access)
        )
        if orphans := [f"{seen.ref.kind} {seen.ref.short}" for seen in made if remote.is_to_stay(seen)]:
            print_line(f"To stay, by deletionPolicy Orphan: {some_of(orphans, _SHOWN)}")
        tokens = counted(sum(TOKEN_ID in seen.labels for seen in made), "token")
        if not self._agreed(f"delete {counted(len(self._owners), 'ManagedToken')} and kill {tokens}"):
            return True
        if self._registered and (registered_at := self._registered.endpoint):
            # The hub needs a way in that outlives its own credential, which may also have lapsed.
            await remote.grant_access(access, hub_uid)
            await self._announce(
                bootstrap_data(self._name, installation, registered_at, await remote.bootstrap_token())
            )
            await self._let_the_hub_clean_up(remote)
        else:
            await self._announce({})
        await self._delete_owners()
        left = await self._sweep(remote, keep_access=bool(names))
        if left:
            print_line(
                Styled("Finalizers hold ", "red"),
                some_of(list(map(str, left)), 5),
                ". Remove them, and run this again.",
            )
            return False
        if names:
            print_line(f"{remote.account} stays: the same cluster is also {some_of(sorted(names), 3)}.")
        else:
            await _delete_namespace(remote)
        await self._unregister()
        print_line(Styled(f"The cluster {self._name} is removed.", "green"), f" Killed {tokens}.")
        print_line(
            "The API server may accept a killed token for 10 s more. Its open watches live on.", err=True
        )
        _warn_of_legacy(self._tokens)
        return True

    def _require_known(self) -> None:
        if not (self._registered or self._owners or self._tokens):
            raise TokenherdError(
                f"there is no cluster named {self._name}; `tokenherd cluster list` lists them"
            )

    def _show_hub(self) -> None:
        secrets = self._registered.secrets if self._registered else []
        print_line(
            "To delete on the hub:" if self._owners or secrets else "Nothing is to be deleted on the hub."
        )
        _show("ManagedToken", (owner.ref.short for owner in self._owners))
        named = {
            f"{owner.ref.namespace}/{name}": _secret_stays(owner)
            for owner in self._owners
            if (name := status_of(owner).secret_name)
        }
        delivered = (name for name, stays in named.items() if not stays)
        _show("Secret", {*delivered, *(self._hub.secret_ref(each.metadata.name).short for each in secrets)})
        if staying := sorted(name for name, stays in named.items() if stays):
            print_line("To stay on the hub, orphaned or adopted, with a token that is not renewed:")
            _show("Secret", staying)

    def _show_remote(self, made: list[Snapshot], access: list[Ref]) -> None:
        refs = [*(seen.ref for seen in made), *access]
        print_line(f"To delete on {self._name}:" if refs else f"Nothing is to be deleted on {self._name}.")
        for kind in dict.fromkeys(ref.kind for ref in refs):
            _show(kind, (ref.short for ref in refs if ref.kind == kind))
        if access:
            print_line("  the namespace tokenherd, if tokenherd made it and it is then empty")

    def _agreed(self, action: str) -> bool:
        if not self._leaving.dry_run:
            confirm(action, yes=self._leaving.yes)
        return not self._leaving.dry_run

    async def _announce(self, data: Json) -> None:
        """From now on no selector picks the cluster, so no set makes a child for it again."""
        if self._registered and not self._registered.fault and (secret := self._registered.bootstrap):
            body = {"metadata": {"annotations": {LEAVING: "true"}}, "data": data}
            await administering.patch(self._hub.transport, self._hub.secret_ref(secret.metadata.name), body)

    async def _let_the_hub_clean_up(self, remote: Remote) -> None:
        """It stops waiting once nothing has gone for as long as the timeout."""
        credentials = {owner.ref for owner in self._owners if self._hub.is_credential(owner)}
        for spared in (credentials, set()):
            count, deadline = -1, 0.0
            while True:
                await self._delete_owners(spared)
                made, _ = await remote.made()
                waiting = [seen for seen in made if remote.awaits_the_hub(seen, spared)]
                if not waiting:
                    break
                if count < 0 or len(waiting) < count:
                    count, deadline = len(waiting), anyio.current_time() + self._leaving.timeout
                if anyio.current_time() >= deadline:
                    return warn(
                        "tokenherd did not clean up in time, so what is deleted now has no audit event"
                    )
                await anyio.sleep(5 * POLL_SECONDS if count > 100 else POLL_SECONDS)

    async def _delete_owners(self, spared: Container[Ref] = ()) -> None:
        """As they are now, since a set may have made one again before it saw that the cluster is leaving."""
        owners = [
            each
            for each in await self._hub.owners()
            if cluster_of(each) == self._name and each.ref not in spared
        ]
        await _delete_all(self._hub.transport, owners)

    async def _sweep(self, remote: Remote, *, keep_access: bool) -> list[Ref]:
        """The hub's rights go first, so that it makes nothing again. Returns what could not be deleted."""
        for ref, seen in reversed(({} if keep_access else await remote.access()).items()):
            await administering.delete(remote.transport, ref, seen["metadata"]["uid"])

        async def left() -> list[Snapshot]:
            return [seen for seen in (await remote.made())[0] if not remote.is_to_stay(seen)]

        await _delete_all(remote.transport, await left())
        return [*(seen.ref for seen in await left()), *({} if keep_access else await remote.access())]

    async def _unregister(self) -> None:
        registered = (await self._hub.registered()).get(self._name)
        for secret in registered.secrets if registered else ():
            ref = self._hub.secret_ref(secret.metadata.name)
            await administering.delete(self._hub.transport, ref, secret.metadata.uid)
        await anyio.sleep(POLL_SECONDS)
        await self._delete_owners()


async def _delete_all(transport: Transport, objects: list[Snapshot]) -> None:
    await for_each(objects, lambda seen: administering.delete(transport, seen.ref, seen.uid))


async def _delete_namespace(remote: Remote) -> None:
    if not (namespace := await administering.find(remote.transport, remote.namespace)):
        return None
    if why := await remote.why_namespace_stays(namespace):
        return print_line(f"{remote.namespace} stays: {why}.")
    await administering.delete(remote.transport, remote.namespace, namespace["metadata"]["uid"])
    with anyio.move_on_after(NAMESPACE_SECONDS):
        while await administering.find(remote.transport, remote.namespace):
            await anyio.sleep(POLL_SECONDS)
        return None
    print_line(f"{remote.namespace} is still terminating.")


def _secret_stays(owner: Snapshot) -> bool:
    spec = owner.fields["spec"]
    return spec.get("deletionPolicy") == "Orphan" or bool(spec.get("secret", {}).get("adopt"))


def _show(kind: str, names: Iterable[str]) -> None:
    if found := sorted(names):
        print_line(f"  {counted(len(found), kind)}: {some_of(found, _SHOWN)}")


def _warn_of_legacy(tokens: list[LiveToken]) -> None:
    for token in tokens:
        if not token.expires_at:
            warn(f"the legacy token {token.id} lives on. Deleting {token.anchor_ref} kills it")
