"""Each token's status, replayed from the audit events."""

from datetime import datetime
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from tokenherd.model.events.reasons import Reason
from tokenherd.model.events.types import USE_TYPES, Event, Object, Owner, instant_of
from tokenherd.model.last_use import LastUse

State = Literal["alive", "expired", "revoked", "invalidated", "unknown"]

_STATE_AFTER: dict[str, State] = {
    "token.revoked": "revoked",
    "token.invalidated": "invalidated",
    "serviceaccount.replaced": "invalidated",
    "serviceaccount.deleted": "revoked",
}
_STATE_WHEN_FOUND: dict[str, State] = {"alive": "alive", "dead": "invalidated"}


class TokenStatus(Struct, frozen=True, omit_defaults=True, kw_only=True, rename="camel"):
    token_id: str = field(name="tokenID")  # Empty if its event has none.
    state: State
    owner: Owner
    account: Object
    issued_at: str | None = None  # None if that event is no longer in the stream.
    expires_at: str | None = None
    legacy_secret: str | None = None
    replaced_by: str | None = None
    ended_at: str | None = None
    end_reason: str | None = None
    use: LastUse | None = None  # From the usage streams, and only for the present.

    def as_of(self, instant: datetime) -> "TokenStatus":
        if self.state == "alive" and self.expires_at and instant_of(self.expires_at) <= instant:
            return replace(self, state="expired", ended_at=self.expires_at)
        return self


class TokenStatuses:
    """Add events in order. A repeat changes nothing."""

    def __init__(self) -> None:
        self._tokens: dict[str, TokenStatus] = {}

    def as_of(self, instant: datetime) -> tuple[TokenStatus, ...]:
        return tuple(token.as_of(instant) for token in self._tokens.values())

    def add(self, event: Event) -> None:
        data = event.data
        known = self._tokens.get(data.token_id or "")
        if data.owner.is_holder and known and not known.owner.is_holder:
            return  # It is about a copy of a token whose own events say more.
        if event.what in USE_TYPES:
            return
        if event.what == "token.issued" or (data.token_id and event.what.startswith("token.")):
            token = TokenStatus(
                token_id=data.token_id or "",
                state=_STATE_WHEN_FOUND.get(data.state or "alive", "unknown"),
                owner=data.owner,
                account=data.object,
                issued_at=event.time if event.what == "token.issued" else None,
                expires_at=data.expires_at,
                legacy_secret=data.legacy_secret,
            )
            self._tokens.setdefault(data.token_id or event.id, token)
        if previous := self._tokens.get(data.previous_token_id or ""):
            self._tokens[previous.token_id] = replace(previous, replaced_by=data.token_id)
        if state := _STATE_AFTER.get(event.what):
            # What killed the token is the deletion of the old ServiceAccount.
            reason = Reason.ACCOUNT_DELETED.value if event.what == "serviceaccount.replaced" else data.reason
            for key in [data.token_id] if data.token_id in self._tokens else self._tokens:
                token = self._tokens[key]
                if is_killed_by(event, token) and token.as_of(event.at).state == "alive":
                    self._tokens[key] = replace(token, state=state, ended_at=event.time, end_reason=reason)


def is_killed_by(event: Event, token: TokenStatus) -> bool:
    data, account = event.data, token.account
    if event.what not in _STATE_AFTER:
        return False
    if data.token_id:
        return data.token_id == token.token_id
    uid = data.previous_uid if event.what == "serviceaccount.replaced" else data.object.uid
    return data.object.ref == account.ref and uid in ("", account.uid)
