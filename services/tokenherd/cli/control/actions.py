"""How each command patches a ManagedToken, and how its status shows that tokenherd has acted."""

import secrets
import time

from tokenherd.model.api.authors import SEPARATOR, reason_key
from tokenherd.model.api.managedtoken import Handled, LiveToken, Status
from tokenherd.model.kinds import REVOKE, REVOKE_TOKEN, ROTATE
from tokenherd.model.objects import Json, Snapshot
from tokenherd.model.text.times import rfc3339

_LEGACY = "That is a legacy token, which only deleting the account's own token Secret can kill."


class Action:
    def __init__(self, verb: str, token_id: str | None, reason: str = "") -> None:
        """`verb` is rotate, revoke, disable or enable. With `token_id`, revoke kills only that token."""
        self.verb = verb
        self.kills_tokens = verb in ("revoke", "disable")
        self._token_id = token_id.removeprefix("JTI=") if token_id else None
        self._reason = reason
        self._request_id = f"{rfc3339(time.time())}-{secrets.token_hex(3)}"

    def refusal(self, owner: Snapshot, status: Status) -> str | None:
        """Why the patch should not be sent."""
        if self._token_id is not None:
            pending, live = owner.annotations.get(REVOKE_TOKEN), status.live_token_ids
            if pending != self._token_id and pending in live:
                return f"The request to kill {pending} is still waiting, and this would replace it."
            if self._token_id not in live:
                # The value is not repeated: it may be a token that was pasted in place of its id.
                return f"It has no live token with that id. It has: {', '.join(live) or 'none'}."
        if self.verb == "rotate" and _is_disabled(status):
            return "It is disabled. `tokenherd enable` gives it a new token."
        if self.verb == "rotate" and status.ready and status.ready.reason == "Expired":
            return status.ready.message
        is_legacy = (self._token_id or status.token_id or "").startswith("legacy-")
        return _LEGACY if is_legacy and self.verb != "enable" else None

    def patch(self) -> Json:
        if self.verb in ("disable", "enable"):
            return {"spec": {"disabled": self.verb == "disable"}}
        if self._token_id is not None:
            request, value = REVOKE_TOKEN, self._token_id
        else:
            request, value = ROTATE if self.verb == "rotate" else REVOKE, self._request_id
        reason = value + SEPARATOR + self._reason if self._reason else None
        return {"metadata": {"annotations": {request: value, reason_key(request): reason}}}

    def is_done(self, status: Status) -> bool:
        """The caller checks that the status is for the patched generation."""
        if self._token_id is not None:
            return self._token_id not in status.live_token_ids
        if self.verb == "enable":
            return status.token_id is not None
        if self.verb == "disable":
            return _is_disabled(status) and not any(token.expires_at for token in status.live_tokens)
        handled = status.handled or Handled()
        return self._request_id == (handled.rotate if self.verb == "rotate" else handled.revoke)

    def survivors(self, before: Status, after: Status) -> list[LiveToken]:
        """The tokens that should be dead by now, and are not."""
        targets = before.live_token_ids if self._token_id is None else (self._token_id,)
        return [token for token in after.live_tokens if self.kills_tokens and token.id in targets]


def _is_disabled(status: Status) -> bool:
    return status.ready is not None and status.ready.reason == "Disabled"
