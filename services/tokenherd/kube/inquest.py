"""Gathering the evidence about a token. Whoever asks may lack rights, so most of it is optional."""

import time
from collections.abc import Awaitable
from contextlib import suppress
from typing import TypeVar

from msgspec.structs import replace

from tokenherd.forensics.claims import Claims, Named, read_claims
from tokenherd.forensics.diagnosis import Evidence, Present, has_expired
from tokenherd.kube.access import Access, parse_bearer
from tokenherd.kube.errors import ApiError, KubeError, Unreachable
from tokenherd.kube.inquiries import TokenUser, TokenVerdict, read_key_ids, review_token
from tokenherd.kube.material import Material
from tokenherd.kube.objects import read_metadata
from tokenherd.kube.reviews import read_caller
from tokenherd.kube.suspects import Suspect
from tokenherd.kube.transport import Transport
from tokenherd.model.errors import TokenherdError

T = TypeVar("T")

_ASK_ITS_CLUSTER = (
    "To learn why, name its cluster with --kubeconfig or --context, as someone who may read there."
)


async def gather(suspect: Suspect, home: Access | None, audience: str | None) -> Evidence:
    """`home` is the asker's own way into a cluster, which need not be the token's."""
    claims = read_claims(suspect.token)
    server = suspect.server or home
    assert server
    blank = Evidence(claims=claims, now=time.time(), server=_url(server), accepted=None, audience=audience)
    try:
        if home is None:
            return await _from_outside(blank, suspect)
        async with Transport(home) as transport:
            return await _Inquest(suspect, claims or Claims(), home, transport).hold(blank)
    except Unreachable as error:
        if not has_expired(claims, blank.now):
            raise
        return replace(blank, notes=(f"Judged by this machine's clock alone: {error}",))


class _Inquest:
    def __init__(self, suspect: Suspect, claims: Claims, home: Access, transport: Transport) -> None:
        self._suspect, self._claims, self._home, self._transport = suspect, claims, home, transport
        self._unknown: list[str] = []

    async def hold(self, seen: Evidence) -> Evidence:
        signed_here = await self._if_allowed("read the cluster's signing keys", self._is_signed_here())
        is_for_home = seen.server == _url(self._home)
        if not (is_for_home or signed_here):
            return await _from_outside(seen, self._suspect)
        at_its_server = None
        if self._suspect.server and not seen.audience:
            try:
                at_its_server = await _present(self._suspect.token, self._suspect.server)
            except Unreachable as error:
                # As with https://kubernetes.default.svc, from outside.
                note = f"Its own kubeconfig does not work from here, so yours was used: {error}"
                seen = replace(seen, server=_url(self._home), notes=(note,))
        verdict = await self._ask(seen.audience, at_its_server)
        if at_its_server and not at_its_server.authenticated and verdict.authenticated and not is_for_home:
            note = f"It works at {_url(self._home)}."
            return replace(seen, accepted=False, signed_by_server=False, notes=(note,))
        seen = replace(_with(seen, verdict), signed_by_server=signed_here)
        if signed_here is not False:
            seen = await self._with_objects(seen)
        return seen if seen.accepted else replace(seen, notes=(*seen.notes, *self._unknown))

    async def _ask(self, audience: str | None, at_its_server: TokenVerdict | None) -> TokenVerdict:
        if at_its_server and at_its_server.authenticated:
            return at_its_server
        if audience:
            return await self._review((audience,))
        verdict = await self._if_allowed("make a TokenReview", self._review(()))
        return verdict or at_its_server or await _present(self._suspect.token, self._home)

    async def _with_objects(self, seen: Evidence) -> Evidence:
        claims, good = self._claims, None
        if claims.audiences and not seen.accepted:
            with suppress(KubeError):
                good = (await self._review(claims.audiences)).authenticated
        return replace(
            seen,
            good_for_own_audiences=good,
            account=await self._look_up(claims.account),
            bound_to=await self._look_up(claims.bound_to),
        )

    async def _is_signed_here(self) -> bool | None:
        if not (self._claims.account and self._claims.key_id):
            return None
        ids = await read_key_ids(self._transport, timeout=5)
        return self._claims.key_id in ids if ids else None

    async def _review(self, audiences: tuple[str, ...]) -> TokenVerdict:
        return await review_token(self._transport, self._suspect.token, audiences)

    async def _look_up(self, named: Named | None) -> Present | None:
        async def read(it: Named) -> Present:
            found = await read_metadata(self._transport, it.kind, it.namespace, it.name)
            return Present(found.uid, found.deletion_timestamp is not None) if found else Present("")

        return await self._if_allowed(f"read {named}", read(named)) if named else None

    async def _if_allowed(self, what: str, attempt: Awaitable[T]) -> T | None:
        try:
            return await attempt
        except KubeError as error:
            why = f"{error.status} {error.reason}".strip() if isinstance(error, ApiError) else error
            self._unknown.append(f"The cause is not certain, since you could not {what} ({why}).")
            return None


async def _from_outside(seen: Evidence, suspect: Suspect) -> Evidence:
    """With no way into its cluster but the token itself."""
    assert suspect.server
    if seen.audience:
        raise TokenherdError(
            f"--audience needs your own access to {seen.server}: use --kubeconfig or --context"
        )
    seen = _with(seen, await _present(suspect.token, suspect.server))
    explained = seen.accepted or has_expired(seen.claims, seen.now)
    return seen if explained else replace(seen, notes=(_ASK_ITS_CLUSTER,))


async def _present(token: str, server: Access) -> TokenVerdict:
    """Uses the token, as nobody else, for a request that needs no rights."""
    if server.server.scheme != "https":
        raise Unreachable(f"{_url(server)} has no TLS, so the token was not sent there")
    bearer = Material("the token", parse_bearer, token.encode())
    alone = replace(server, authorization=bearer, key_pair=None, issuer=None, headers=())
    async with Transport(alone) as transport:
        try:
            return TokenVerdict(True, TokenUser((await read_caller(transport)).user))
        except ApiError as error:
            if error.status != 401:
                raise
    return TokenVerdict(False)


def _with(seen: Evidence, verdict: TokenVerdict) -> Evidence:
    return replace(seen, accepted=verdict.authenticated, user=verdict.user.username, refusal=verdict.error)


def _url(access: Access) -> str:
    return str(access.server).rstrip("/")
