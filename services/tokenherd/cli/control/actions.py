"""What each controlling command asks of a ManagedToken, and how it knows that it was done."""

import secrets
import time
from abc import ABC, abstractmethod

from tokenherd.model.api.managedtoken import Handled, LiveToken, Status
from tokenherd.model.kinds import REVOKE, REVOKE_TOKEN, ROTATE
from tokenherd.model.objects import Json, Snapshot
from tokenherd.model.text.times import rfc3339

_LEGACY = "That is a legacy token, which only deleting the account's own token Secret can kill."


class Order(ABC):
    verb: str
    works_on_legacy = False
    leaves_a_token = True

    def __init__(self) -> None:
        self.value = f"{rfc3339(time.time())}-{secrets.token_hex(3)}"

    @abstractmethod
    def patch(self) -> Json: ...

    @abstractmethod
    def is_done(self, status: Status) -> bool:
        """For a status that is of the spec as we left it."""

    def survivors(self, before: Status, after: Status) -> list[LiveToken]:
        """The tokens that should be dead by now, and are not."""
        pending_deletes = before.live_token_ids if self.verb in ("revoke", "disable") else ()
        return [token for token in after.live_tokens if token.id in pending_deletes]

    def objection(self, owner: Snapshot, status: Status) -> str | None:
        if not self.works_on_legacy and (status.token_id or "").startswith("legacy-"):
            return _LEGACY
        return None


class _Rotate(Order):
    verb = "rotate"

    def patch(self) -> Json:
        return _annotating(ROTATE, self.value)

    def is_done(self, status: Status) -> bool:
        return (status.handled or Handled()).rotate == self.value

    def objection(self, owner: Snapshot, status: Status) -> str | None:
        if status.ready and status.ready.reason == "Disabled":
            return "It is disabled. `tokenherd enable` gives it a new token."
        return super().objection(owner, status)


class _Revoke(Order):
    verb = "revoke"

    def patch(self) -> Json:
        return _annotating(REVOKE, self.value)

    def is_done(self, status: Status) -> bool:
        return (status.handled or Handled()).revoke == self.value


class _RevokeOne(Order):
    verb = "revoke"

    def __init__(self, token_id: str) -> None:
        self.value = token_id.removeprefix("JTI=")

    def patch(self) -> Json:
        return _annotating(REVOKE_TOKEN, self.value)

    def is_done(self, status: Status) -> bool:
        return self.value not in status.live_token_ids

    def survivors(self, before: Status, after: Status) -> list[LiveToken]:
        return [token for token in after.live_tokens if token.id == self.value]

    def objection(self, owner: Snapshot, status: Status) -> str | None:
        pending = owner.annotations.get(REVOKE_TOKEN)
        if pending != self.value and pending in status.live_token_ids:
            return f"The request to kill {pending} is still waiting, and this would replace it."
        if self.value not in status.live_token_ids:
            # The value is not repeated: it may be a token that was pasted in place of its id.
            return f"It has no live token with that id. It has: {', '.join(status.live_token_ids) or 'none'}."
        return _LEGACY if self.value.startswith("legacy-") else None


class _Disable(Order):
    verb, leaves_a_token = "disable", False

    def patch(self) -> Json:
        return {"spec": {"disabled": True}}

    def is_done(self, status: Status) -> bool:
        return bool(status.ready and status.ready.reason == "Disabled") and not any(
            token.expires_at for token in status.live_tokens
        )


class _Enable(Order):
    verb, works_on_legacy = "enable", True

    def patch(self) -> Json:
        return {"spec": {"disabled": False}}

    def is_done(self, status: Status) -> bool:
        return status.token_id is not None


def order_for(verb: str, token_id: str | None) -> Order:
    orders: dict[str, type[Order]] = {
        "rotate": _Rotate,
        "revoke": _Revoke,
        "disable": _Disable,
        "enable": _Enable,
    }
    return _RevokeOne(token_id) if token_id else orders[verb]()


def _annotating(key: str, value: str) -> Json:
    return {"metadata": {"annotations": {key: value}}}
