"""Gathers the evidence about a token. The caller may lack rights, so most of it is optional."""

import time
from collections.abc import Awaitable
from contextlib import suppress
from typing import TypeVar

from msgspec.structs import replace

from tokenherd.cli.check.input import FoundToken
from tokenherd.diagnose.causes import Evidence
from tokenherd.diagnose.jwt import Claims, Named, read_claims
from tokenherd.diagnose.validity import Dependencies, LiveObject, expired, is_fully_read, why_dead
from tokenherd.kube.access.reviews import read_caller
from tokenherd.kube.auth.credentials import ConnectionConfig
from tokenherd.kube.client import Cluster
from tokenherd.kube.errors import ApiError, KubeError, Unreachable, Untrusted
from tokenherd.kube.http.transport import IN_CLUSTER_SERVER, Transport
from tokenherd.kube.objects import config_map
from tokenherd.kube.tokens.dependencies import read_dependency
from tokenherd.kube.tokens.reviews import TokenUser, TokenVerdict, read_key_ids, review_token
from tokenherd.model.errors import TokenherdError
from tokenherd.model.refs import LOCAL, Ref

T = TypeVar("T")

_NAME_ITS_CLUSTER = "name its cluster with --kubeconfig or --context, as someone who may read there"


async def gather(
    given: FoundToken, local: ConnectionConfig | None, audience: str | None, *, present: bool
) -> Evidence:
    """`local` is the caller's own connection, which need not be to the token's cluster.

    Only with `present` does a server see a legacy token, since it would record the token as used.
    """
    claims, server = read_claims(given.token), given.server or local
    assert server
    known = Evidence(claims=claims, now=time.time(), server=server.address, accepted=None, audience=audience)
    is_own = local and local.authorization and local.authorization.current() == f"Bearer {given.token}"
    withhold = bool(claims and claims.legacy and not present and not is_own)
    try:
        known, reachable = await _try_its_server(known, given, local)
        if local is None:
            return await _with_token_alone(known, given, withhold)
        async with Transport(local) as transport:
            check = _ClusterCheck(given, claims or Claims(), local, transport, withhold)
            return await check.run(known, reachable)
    except Unreachable as error:
        if known.untrusted:
            return known
        if not (claims and expired(claims, known.now)):
            raise
        return replace(known, notes=(f"Judged by this machine's clock alone: {error}",))


async def _try_its_server(
    known: Evidence, given: FoundToken, local: ConnectionConfig | None
) -> tuple[Evidence, bool]:
    """Also returns whether the token can be sent there."""
    if given.server is None or known.audience:
        return known, False
    try:
        await _connect(given.server)
    except Unreachable as error:
        if isinstance(error, Untrusted) and given.has_own_trust:
            return replace(known, untrusted=str(error)), False
        if local is None:
            raise
        # As with https://kubernetes.default.svc, from outside.
        note = f"Its own kubeconfig does not work from here, so yours was used: {error}"
        return replace(known, notes=(note,)), False
    return known, True


class _ClusterCheck:
    """What can be found out with the caller's own rights."""

    def __init__(
        self, given: FoundToken, claims: Claims, local: ConnectionConfig, transport: Transport, withhold: bool
    ) -> None:
        self._given, self._claims, self._local, self._transport = given, claims, local, transport
        self._withhold = withhold
        self._unknown: list[str] = []

    async def run(self, known: Evidence, reachable: bool) -> Evidence:
        its_server, local_url = self._given.server, self._local.address
        signed_here = await self._if_allowed("read the cluster's signing keys", self._is_signed_here())
        is_for_local = known.server == local_url
        if not (is_for_local or signed_here):
            return await _with_token_alone(known, self._given, self._withhold)
        if its_server and not (reachable or known.untrusted or known.audience):
            known = replace(known, server=local_url, untrusted=await self._stale_ca(its_server))
        found = Dependencies(signed_here)
        if signed_here is not False:
            account = await self._look_up(self._claims.account)
            found = Dependencies(signed_here, account, await self._look_up(self._claims.bound_to))
        known = replace(known, found=found)
        if self._withhold:
            is_enough = is_fully_read(self._claims, found) and not known.audience
            if not (is_enough or known.untrusted or why_dead(self._claims, found, known.now)):
                rights = "ask as someone who may read its Secret and ServiceAccount"
                raise _legacy_error("leave out --audience" if known.audience else rights)
            return replace(known, withheld=is_enough)
        at_its_server = await _present(self._given.token, its_server) if its_server and reachable else None
        verdict = await self._ask(known.audience, at_its_server)
        if at_its_server and not at_its_server.authenticated and verdict.authenticated:
            if is_for_local:
                note = "A TokenReview accepts it, so a proxy with its own logins is likely in the way."
                return replace(known, accepted=False, notes=(note,))
            return replace(
                known, accepted=False, found=Dependencies(False), notes=(f"It works at {local_url}.",)
            )
        known = _with_verdict(known, verdict)
        if known.accepted:
            return known
        if self._claims.audiences and signed_here is not False:
            with suppress(KubeError):
                good = (await self._review(self._claims.audiences)).authenticated
                known = replace(known, good_for_own_audiences=good)
        return replace(known, notes=(*known.notes, *self._unknown))

    async def _stale_ca(self, its_server: ConnectionConfig) -> str:
        """Why a kubeconfig for the in-cluster address, which only pods can reach, has the wrong CA.

        A TLS failure at the caller's address is no proof, since that may have another certificate.
        """
        if not (
            its_server.ca
            and its_server.address.startswith(IN_CLUSTER_SERVER)
            and self._local.server.scheme == "https"
        ):
            return ""
        try:
            await _connect(replace(self._local, ca=its_server.ca, insecure=False))
        except Untrusted:
            namespace = self._claims.account.namespace if self._claims.account else self._local.namespace
            root = Ref(LOCAL, "ConfigMap", namespace, "kube-root-ca.crt")
            published = await self._if_allowed(
                f"read {root}", config_map(Cluster(LOCAL, self._transport), root)
            )
            current = "".join((published or {}).get("ca.crt", b"").decode(errors="replace").split())
            bodies = "".join(its_server.ca.current().split()).split("-----")[2::4]
            if current and not any(body in current for body in bodies):
                return f"its CA is not among those in {root}"
        return ""

    async def _ask(self, audience: str | None, at_its_server: TokenVerdict | None) -> TokenVerdict:
        if at_its_server and at_its_server.authenticated:
            return at_its_server
        if audience:
            return await self._review((audience,))
        verdict = await self._if_allowed("make a TokenReview", self._review(()))
        return verdict or at_its_server or await _present(self._given.token, self._local)

    async def _is_signed_here(self) -> bool | None:
        if not (self._claims.account and self._claims.key_id):
            return None
        ids = await read_key_ids(self._transport, timeout=5)
        return self._claims.key_id in ids if ids else None

    async def _review(self, audiences: tuple[str, ...]) -> TokenVerdict:
        return await review_token(self._transport, self._given.token, audiences)

    async def _look_up(self, named: Named | None) -> LiveObject | None:
        if named is None:
            return None
        live = await self._if_allowed(f"read {named}", read_dependency(self._transport, self._claims, named))
        return live.for_token(self._given.token) if live else None

    async def _if_allowed(self, what: str, attempt: Awaitable[T]) -> T | None:
        try:
            return await attempt
        except KubeError as error:
            if self._withhold and isinstance(error, Unreachable):
                raise
            why = f"{error.status} {error.reason}".strip() if isinstance(error, ApiError) else error
            self._unknown.append(f"The cause is not certain, since you could not {what} ({why}).")
            return None


async def _with_token_alone(known: Evidence, given: FoundToken, withhold: bool) -> Evidence:
    """For a caller who has no access to the token's cluster."""
    assert given.server
    if known.audience:
        raise TokenherdError(
            f"--audience needs your own access to {known.server}: use --kubeconfig or --context"
        )
    if known.untrusted:
        return known
    if withhold:
        raise _legacy_error(_NAME_ITS_CLUSTER)
    known = _with_verdict(known, await _present(given.token, given.server))
    explained = known.accepted or (known.claims and expired(known.claims, known.now))
    return known if explained else replace(known, notes=(f"To learn why, {_NAME_ITS_CLUSTER}.",))


def _legacy_error(remedy: str) -> TokenherdError:
    return TokenherdError(
        "this is a legacy token, and trying it would mark it as used today. "
        f"To judge it without that, {remedy}; or pass --present"
    )


async def _connect(server: ConnectionConfig) -> None:
    """With no credential. Any answer shows that the address and the CA fit."""
    _require_tls(server)
    async with Transport(replace(server.with_token(None), headers=())) as transport:
        with suppress(ApiError):
            await transport.request("GET", "/version")


async def _present(token: str, server: ConnectionConfig) -> TokenVerdict:
    """Uses the token, and no other credential, for a request that needs no rights."""
    _require_tls(server)
    async with Transport(replace(server.with_token(token.encode()), headers=())) as transport:
        try:
            return TokenVerdict(True, TokenUser((await read_caller(transport)).user))
        except ApiError as error:
            if error.status != 401:
                raise
    return TokenVerdict(False)


def _require_tls(server: ConnectionConfig) -> None:
    if server.server.scheme != "https":
        raise Unreachable(f"{server.address} has no TLS, so the token was not sent there")


def _with_verdict(known: Evidence, verdict: TokenVerdict) -> Evidence:
    return replace(known, accepted=verdict.authenticated, user=verdict.user.username, refusal=verdict.error)
