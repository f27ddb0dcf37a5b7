"""The audit events about a token's use, and what they need to know from those about its issue."""

from msgspec.structs import replace

from tokenherd.model.events.reasons import Reason
from tokenherd.model.events.types import Event, EventData, Object, Owner, SecretName, event_type, parse_event
from tokenherd.model.text.names import uuid_of
from tokenherd.model.text.times import rfc3339
from tokenherd.usage.findings import Client, Replacement
from tokenherd.usage.stream.projection import Notice, key_of
from tokenherd.usage.uses import Credential

MAX_TOKENS = 100_000


class IssuedTokens:
    """The newest tokens that tokenherd issued on one cluster, by id."""

    def __init__(self) -> None:
        self.replacements: dict[str, Replacement] = {}
        self._issued: dict[str, EventData] = {}

    def add(self, body: bytes) -> None:
        """Takes a `token.issued` event."""
        event = parse_event(body)
        if not (event and (token_id := event.data.token_id)):
            return
        data = event.data
        self._issued[token_id] = EventData(data.owner, data.object, "", owner_labels=data.owner_labels)
        if data.previous_token_id and data.previous_token_id != token_id:
            self.replacements[data.previous_token_id] = Replacement(token_id, event.at, is_guess=False)
        if len(self._issued) > MAX_TOKENS:
            self._issued = dict(list(self._issued.items())[MAX_TOKENS // 10 :])
            self.replacements = {old: new for old, new in self.replacements.items() if new.by in self._issued}

    def about(self, credential: Credential) -> EventData | None:
        return self._issued.get(credential.token_id)


def event_of(
    notice: Notice, issued: IssuedTokens, installation: str, cluster: str, traceparent: str
) -> Event:
    """The owner of a token that tokenherd did not issue is its ServiceAccount."""
    use, credential = notice.use, notice.use.credential
    account = ("ServiceAccount", credential.namespace, credential.account, "")
    about = issued.about(credential) or EventData(Owner(*account), Object(cluster, *account), "")
    how = {
        Reason.FIRST_USE: "for the first time",
        Reason.NEW_NETWORK: f"from a new network, {notice.network}",
        Reason.USED_AFTER_REPLACEMENT: "after it was replaced",
    }[notice.reason]
    return Event(
        id=uuid_of(
            f"tokenherd/{installation}/{cluster}/{key_of(credential)}/{notice.reason}/{notice.network}"
        ),
        source=f"/tokenherd/{installation}",
        type=event_type("token.used" if notice.reason is Reason.FIRST_USE else "token.flagged"),
        time=rfc3339(notice.at, "milliseconds"),
        traceparent=traceparent,
        data=replace(
            about,
            reason=notice.reason.value,
            message=f"{Client(use.address, use.agent)} used {credential} {how}.",
            token_id=credential.token_id or None,
            secret=SecretName(credential.namespace, credential.secret) if credential.secret else None,
            address=use.address,
            user_agent=use.agent,
        ),
    )
