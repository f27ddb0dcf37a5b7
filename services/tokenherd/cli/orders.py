"""What each controlling command asks of a ManagedToken, and how it knows that it was done."""

import secrets
import time
from abc import ABC, abstractmethod

from tokenherd.model.kinds import REVOKE, REVOKE_TOKEN, ROTATE
from tokenherd.model.managedtoken import Handled, Status
from tokenherd.model.snapshot import Json
from tokenherd.model.times import rfc3339


class Order(ABC):
    verb: str
    kills = True  # Then a legacy token defeats it.
    leaves_a_token = True

    def __init__(self) -> None:
        self.value = f"{rfc3339(time.time())}-{secrets.token_hex(3)}"

    @abstractmethod
    def patch(self) -> Json: ...

    @abstractmethod
    def is_done(self, status: Status) -> bool:
        """For a status that is of the spec as we left it."""

    def objection(self, status: Status) -> str | None:
        if self.kills and (status.token_id or "").startswith("legacy-"):
            return "Its token is a legacy one, which only deleting the account's own token Secret can kill."
        return None


class _Rotate(Order):
    verb = "rotate"

    def patch(self) -> Json:
        return _annotating(ROTATE, self.value)

    def is_done(self, status: Status) -> bool:
        return (status.handled or Handled()).rotate == self.value

    def objection(self, status: Status) -> str | None:
        if status.ready and status.ready.reason == "Disabled":
            return "It is disabled. `tokenherd enable` gives it a new token."
        return super().objection(status)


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

    def objection(self, status: Status) -> str | None:
        if self.value not in status.live_token_ids:
            # The value is not repeated: it may be a token that was pasted in place of its id.
            return f"It has no live token with that id. It has: {', '.join(status.live_token_ids) or 'none'}."
        return super().objection(status) if self.value == status.token_id else None


class _Disable(Order):
    verb, leaves_a_token = "disable", False

    def patch(self) -> Json:
        return {"spec": {"disabled": True}}

    def is_done(self, status: Status) -> bool:
        return bool(status.ready and status.ready.reason == "Disabled") and not status.live_token_ids


class _Enable(Order):
    verb, kills = "enable", False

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
