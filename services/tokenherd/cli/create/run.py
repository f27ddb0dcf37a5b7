"""Creates the ManagedToken, waits for its token, and says how to use it."""

import shlex
import time
from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches

import anyio
import msgspec

from tokenherd.cli.create import DryRun
from tokenherd.cli.create.spec import Request, manifest
from tokenherd.cli.options import Format
from tokenherd.cli.output import print_data, print_fields, print_line, print_name, warn
from tokenherd.cli.preflight.builtin import load_builtin
from tokenherd.kube.auth.credentials import ConnectionConfig
from tokenherd.kube.discovery import read_resource_names
from tokenherd.kube.errors import ApiError, KubeError
from tokenherd.kube.http import api
from tokenherd.kube.http.transport import Transport
from tokenherd.model.api.managedtoken import Status
from tokenherd.model.errors import TokenherdError
from tokenherd.model.events.types import instant_of
from tokenherd.model.kinds import MANAGED_TOKEN
from tokenherd.model.objects import Json

POLL_SECONDS = 0.1
_VERBS = frozenset(
    "* get list watch create update patch delete deletecollection "  # noqa: SIM905
    "use bind escalate impersonate approve sign attest proxy".split()
)


@dataclass
class Creation:
    request: Request
    connect: Callable[[], ConnectionConfig]  # A dry run on the client may need no kubeconfig.
    dry_run: DryRun
    output: Format
    context: str | None

    async def run(self, timeout: float | None) -> bool:
        """Returns False if it waited, and the token is not ready."""
        for verb in self.request.verbs:
            if verb.lower() not in _VERBS:
                warn(f"{verb!r} is not a verb of Kubernetes' own")
        owner = manifest(self.request, await self._resources(), time.time())
        if self.dry_run is DryRun.CLIENT:
            self._print(owner, "created (dry run)")
            return True
        config = self.connect()
        async with Transport(config) as transport:
            namespace = self.request.namespace or config.namespace
            owner = await create_owner(transport, namespace, owner, dry_run=self.dry_run is DryRun.SERVER)
            if self.dry_run is DryRun.SERVER or timeout is None:
                self._print(owner, "created" if self.dry_run is DryRun.NONE else "created (server dry run)")
                return True
            if not self.output.is_data:
                self._print(owner, "created")
            owner, trouble = await wait_until_ready(transport, owner, timeout)
        if self.output.is_data:
            self._print(owner, "created")
        if trouble:
            warn(f"it is not ready after {timeout:g} s, and stays in place. {trouble}")
        else:
            self._print_next_steps(owner, namespace)
        return not trouble

    async def _resources(self) -> list[tuple[str, str]]:
        """The cluster is asked only about a word that is not the plural of a built-in resource."""
        served = (each for kinds in load_builtin().kinds.values() for each in kinds.values())
        known = sorted({(each.plural, each.group, each.plural) for each in served})
        if not all(_find(word, known) for word in self.request.resources):
            async with Transport(self.connect()) as transport:
                known = await read_resource_names(transport)
        return [_find(word, known) or _unknown(word, known) for word in self.request.resources]

    def _print(self, owner: Json, what_happened: str) -> None:
        if self.output.is_data:
            owner["metadata"].pop("managedFields", None)
            print_data(owner, self.output)
        elif self.output is Format.NAME:
            print_name(MANAGED_TOKEN.name, MANAGED_TOKEN.group, self.request.name)
        else:
            print_line(f"managedtoken.{MANAGED_TOKEN.group}/{self.request.name} {what_happened}")

    def _print_next_steps(self, owner: Json, namespace: str) -> None:
        status, name, end = _status(owner), self.request.name, owner["spec"].get("expiresAt")
        for condition in status.conditions:
            if condition.type == "GrantsEffective" and condition.status == "False":
                warn(condition.message)
        if self.output is not Format.TABLE:
            return
        lasts = (
            end
            and status.expires_at
            and (instant_of(end) - instant_of(status.expires_at)).total_seconds() < 60
        )
        print_fields(
            ("Secret", f"{namespace}/{status.secret_name}"),
            ("Access ends", end or ""),
            ("Token expires", "" if lasts else f"{status.expires_at}; the Secret gets a new one before that"),
        )
        where = shlex.join(["-n", namespace, *(["--context", self.context] if self.context else [])])
        print_line("The token is ready. To get a kubeconfig:")
        print_line(f"  (umask 077; tokenherd kubeconfig {name} {where} > {name}.kubeconfig)")


async def create_owner(transport: Transport, namespace: str, owner: Json, *, dry_run: bool = False) -> Json:
    # Without Strict, an older CRD would drop expiresAt and the access would never end.
    params = {"fieldManager": "tokenherd-cli", "fieldValidation": "Strict"}
    if dry_run:
        params["dryRun"] = "All"
    try:
        return await api.send(transport, "POST", _collection(namespace), owner, Json, params=params)
    except ApiError as error:
        if error.status == 404 and not error.details_name:
            raise TokenherdError(
                "this cluster has no ManagedToken CRD: is tokenherd installed on it?"
            ) from None
        raise


async def wait_until_ready(transport: Transport, owner: Json, timeout: float) -> tuple[Json, str]:
    """The owner as last seen and, if it is not ready by then, why."""
    deadline, trouble = anyio.current_time() + timeout, ""
    while not ((ready := _status(owner).ready) and ready.status == "True"):
        if ready and (reason := f"{ready.reason}: {ready.message}") != trouble:
            print_line(f"Waiting. {(trouble := reason)}", err=True)
        if anyio.current_time() >= deadline:
            return owner, trouble or "tokenherd has not acted on it. `tokenherd doctor` says why."
        await anyio.sleep(POLL_SECONDS)
        try:
            owner = await api.get(transport, path_of(owner), Json)
        except KubeError as error:
            raise TokenherdError(f"it was created, but cannot be read: {error}") from None
    return owner, ""


def path_of(owner: Json) -> str:
    return api.member(_collection(owner["metadata"]["namespace"]), owner["metadata"]["name"])


def _collection(namespace: str) -> str:
    return api.collection(MANAGED_TOKEN.api_version(), MANAGED_TOKEN.plural, namespace)


def _status(owner: Json) -> Status:
    return msgspec.convert(owner.get("status") or {}, Status)


def _find(word: str, known: list[tuple[str, str, str]]) -> tuple[str, str] | None:
    """A word is RESOURCE[.GROUP][/SUBRESOURCE], as in `kubectl create role`. The core group comes first."""
    resource, slash, subresource = word.lower().partition("/")
    name, dot, group = resource.partition(".")
    if name == "*":
        return group, name + slash + subresource
    found = ((its_group, plural) for alias, its_group, plural in known if alias == name)
    return next(
        ((its, plural + slash + subresource) for its, plural in found if not dot or its == group), None
    )


def _unknown(word: str, known: list[tuple[str, str, str]]) -> tuple[str, str]:
    resource, slash, subresource = word.lower().partition("/")
    name, _, group = resource.partition(".")
    if not (name and group):
        near = get_close_matches(name, {plural for _, _, plural in known}, n=1)
        hint = f"did you mean {near[0]}?" if near else "for one that is not installed yet, say RESOURCE.GROUP"
        raise TokenherdError(f"the cluster has no resource {word!r}; {hint}")
    warn(f"the cluster has no resource {resource} yet")
    return group, name + slash + subresource
