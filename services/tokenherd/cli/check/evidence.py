"""Gathering the evidence about a token. Whoever asks may lack rights, so most of it is optional."""

import time
from collections.abc import Awaitable
from contextlib import suppress
from typing import TypeVar

from msgspec.structs import replace

from tokenherd.cli.check.input import Suspect
from tokenherd.diagnose.causes import Evidence
from tokenherd.diagnose.jwt import Claims, Named, read_claims
from tokenherd.diagnose.validity import LAST_USED, Dependencies, Present, expired, is_fully_read, why_dead
from tokenherd.kube.access_reviews import read_caller
from tokenherd.kube.auth.credentials import ConnectionConfig
from tokenherd.kube.client import Cluster
from tokenherd.kube.errors import ApiError, KubeError, Unreachable, Untrusted
from tokenherd.kube.http.transport import IN_CLUSTER_SERVER, Transport
from tokenherd.kube.objects import config_map, read_metadata, read_secret
from tokenherd.kube.token_reviews import TokenUser, TokenVerdict, read_key_ids, review_token
from tokenherd.model.errors import TokenherdError
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.tokens import LEGACY_INVALID

T = TypeVar("T")

_NAME_ITS_CLUSTER = "name its cluster with --kubeconfig or --context, as someone who may read there"


async def gather(
    suspect: Suspect, home: ConnectionConfig | None, audience: str | None, *, present: bool
) -> Evidence:
    """`home` is the asker's own way into a cluster, which need not be the token's.

    Only with `present` does a server see a legacy token, since it would record the token as used.
    """
    claims, server = read_claims(suspect.token), suspect.server or home
    assert server
    seen = Evidence(claims=claims, now=time.time(), server=_url(server), accepted=None, audience=audience)
    is_own = home and home.authorization and home.authorization.current() == f"Bearer {suspect.token}"
    withhold = bool(claims and claims.legacy and not present and not is_own)
    try:
        seen, reachable = await _try_its_server(seen, suspect, home)
        if home is None:
            return await _from_outside(seen, suspect, withhold)
        async with Transport(home) as transport:
            inquest = _Inquest(suspect, claims or Claims(), home, transport, withhold)
            return await inquest.hold(seen, reachable)
    except Unreachable as error:
        if seen.untrusted:
            return seen
        if not (claims and expired(claims, seen.now)):
            raise
        return replace(seen, notes=(f"Judged by this machine's clock alone: {error}",))


async def _try_its_server(
    seen: Evidence, suspect: Suspect, home: ConnectionConfig | None
) -> tuple[Evidence, bool]:
    """Also returns whether the token can be sent there."""
    if suspect.server is None or seen.audience:
        return seen, False
    try:
        await _connect(suspect.server)
    except Unreachable as error:
        if isinstance(error, Untrusted) and suspect.has_own_trust:
            return replace(seen, untrusted=str(error)), False
        if home is None:
            raise
        # As with https://kubernetes.default.svc, from outside.
        note = f"Its own kubeconfig does not work from here, so yours was used: {error}"
        return replace(seen, notes=(note,)), False
    return seen, True


class _Inquest:
    def __init__(
        self, suspect: Suspect, claims: Claims, home: ConnectionConfig, transport: Transport, withhold: bool
    ) -> None:
        self._suspect, self._claims, self._home, self._transport = suspect, claims, home, transport
        self._withhold = withhold
        self._unknown: list[str] = []

    async def hold(self, seen: Evidence, reachable: bool) -> Evidence:
        its_own, home_url = self._suspect.server, _url(self._home)
        signed_here = await self._if_allowed("read the cluster's signing keys", self._is_signed_here())
        is_for_home = seen.server == home_url
        if not (is_for_home or signed_here):
            return await _from_outside(seen, self._suspect, self._withhold)
        if its_own and not (reachable or seen.untrusted or seen.audience):
            seen = replace(seen, server=home_url, untrusted=await self._stale_ca(its_own))
        found = Dependencies(signed_here)
        if signed_here is not False:
            found = Dependencies(
                signed_here, await self._look_up(self._claims.account), await self._bound_to()
            )
        seen = replace(seen, found=found)
        if self._withhold:
            judged = is_fully_read(self._claims, found) and not seen.audience
            if not (judged or seen.untrusted or why_dead(self._claims, found, seen.now)):
                rights = "ask as someone who may read its Secret and ServiceAccount"
                raise _withheld("leave out --audience" if seen.audience else rights)
            return replace(seen, withheld=judged)
        at_its_server = await _present(self._suspect.token, its_own) if its_own and reachable else None
        verdict = await self._ask(seen.audience, at_its_server)
        if at_its_server and not at_its_server.authenticated and verdict.authenticated:
            if is_for_home:
                note = "A TokenReview accepts it, so a proxy with its own logins is likely in the way."
                return replace(seen, accepted=False, notes=(note,))
            return replace(
                seen, accepted=False, found=Dependencies(False), notes=(f"It works at {home_url}.",)
            )
        seen = _with(seen, verdict)
        if seen.accepted:
            return seen
        if self._claims.audiences and signed_here is not False:
            with suppress(KubeError):
                good = (await self._review(self._claims.audiences)).authenticated
                seen = replace(seen, good_for_own_audiences=good)
        return replace(seen, notes=(*seen.notes, *self._unknown))

    async def _stale_ca(self, its_own: ConnectionConfig) -> str:
        """For the address that only pods reach. A failure at ours is no proof: its certificate may differ."""
        if not (
            its_own.ca and _url(its_own).startswith(IN_CLUSTER_SERVER) and self._home.server.scheme == "https"
        ):
            return ""
        try:
            await _connect(replace(self._home, ca=its_own.ca, insecure=False))
        except Untrusted:
            namespace = self._claims.account.namespace if self._claims.account else self._home.namespace
            root = Ref(LOCAL, "ConfigMap", namespace, "kube-root-ca.crt")
            published = await self._if_allowed(
                f"read {root}", config_map(Cluster(LOCAL, self._transport), root)
            )
            current = "".join((published or {}).get("ca.crt", b"").decode(errors="replace").split())
            bodies = "".join(its_own.ca.current().split()).split("-----")[2::4]
            if current and not any(body in current for body in bodies):
                return f"its CA is not among those in {root}"
        return ""

    async def _ask(self, audience: str | None, at_its_server: TokenVerdict | None) -> TokenVerdict:
        if at_its_server and at_its_server.authenticated:
            return at_its_server
        if audience:
            return await self._review((audience,))
        verdict = await self._if_allowed("make a TokenReview", self._review(()))
        return verdict or at_its_server or await _present(self._suspect.token, self._home)

    async def _is_signed_here(self) -> bool | None:
        if not (self._claims.account and self._claims.key_id):
            return None
        ids = await read_key_ids(self._transport, timeout=5)
        return self._claims.key_id in ids if ids else None

    async def _review(self, audiences: tuple[str, ...]) -> TokenVerdict:
        return await review_token(self._transport, self._suspect.token, audiences)

    async def _bound_to(self) -> Present | None:
        async def read_legacy(it: Named) -> Present:
            if not (secret := await read_secret(self._transport, it.namespace, it.name)):
                return Present("")
            meta, holds = secret.metadata, secret.data.get("token") == self._suspect.token.encode()
            since, used = ((meta.labels or {}).get(key, "") for key in (LEGACY_INVALID, LAST_USED))
            return Present(meta.uid, meta.deletion_timestamp is not None, holds, since, used)

        named = self._claims.bound_to
        if named and self._claims.legacy:
            return await self._if_allowed(f"read {named}", read_legacy(named))
        return await self._look_up(named)

    async def _look_up(self, named: Named | None) -> Present | None:
        async def read(it: Named) -> Present:
            found = await read_metadata(self._transport, it.kind, it.namespace, it.name)
            return Present(found.uid, found.deletion_timestamp is not None) if found else Present("")

        return await self._if_allowed(f"read {named}", read(named)) if named else None

    async def _if_allowed(self, what: str, attempt: Awaitable[T]) -> T | None:
        try:
            return await attempt
        except KubeError as error:
            if self._withhold and isinstance(error, Unreachable):
                raise
            why = f"{error.status} {error.reason}".strip() if isinstance(error, ApiError) else error
            self._unknown.append(f"The cause is not certain, since you could not {what} ({why}).")
            return None


async def _from_outside(seen: Evidence, suspect: Suspect, withhold: bool) -> Evidence:
    """With no way into its cluster but the token itself."""
    assert suspect.server
    if seen.audience:
        raise TokenherdError(
            f"--audience needs your own access to {seen.server}: use --kubeconfig or --context"
        )
    if seen.untrusted:
        return seen
    if withhold:
        raise _withheld(_NAME_ITS_CLUSTER)
    seen = _with(seen, await _present(suspect.token, suspect.server))
    explained = seen.accepted or (seen.claims and expired(seen.claims, seen.now))
    return seen if explained else replace(seen, notes=(f"To learn why, {_NAME_ITS_CLUSTER}.",))


def _withheld(remedy: str) -> TokenherdError:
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
    """Uses the token, as nobody else, for a request that needs no rights."""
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
        raise Unreachable(f"{_url(server)} has no TLS, so the token was not sent there")


def _with(seen: Evidence, verdict: TokenVerdict) -> Evidence:
    return replace(seen, accepted=verdict.authenticated, user=verdict.user.username, refusal=verdict.error)


def _url(access: ConnectionConfig) -> str:
    return str(access.server).rstrip("/")
