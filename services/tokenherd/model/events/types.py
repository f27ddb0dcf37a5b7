"""Audit events: CloudEvents 1.0, in structured JSON. The descriptions here go into schemas/."""

from datetime import datetime
from typing import Annotated, Literal, Self

import msgspec
from msgspec import Meta, Struct, field

from tokenherd.model.kinds import MAX_NAME_LENGTH
from tokenherd.model.objects import Json
from tokenherd.model.permissions import Missing
from tokenherd.model.refs import LOCAL, Ref


class EventType(Struct, frozen=True):
    when: str
    always: tuple[str, ...] = ()  # The fields of `data`, besides those that every event has.
    maybe: tuple[str, ...] = ()


def _written(kind: str, always: tuple[str, ...] = (), maybe: tuple[str, ...] = ()) -> dict[str, EventType]:
    return {
        f"{kind.lower()}.{verb}": EventType(f"tokenherd {verb} a {kind}.", always, maybe)
        for verb in ("created", "updated", "deleted")
    }


EVENT_TYPES = {
    **_written("ServiceAccount"),
    **_written("Role", maybe=("rules",)),
    **_written("ClusterRole", maybe=("rules",)),
    **_written("RoleBinding", ("roleRef",), ("subjects",)),
    **_written("ClusterRoleBinding", ("roleRef",), ("subjects",)),
    **_written("Secret"),
    **_written("ManagedToken"),
    "serviceaccount.replaced": EventType(
        "An owner's account has a new UID, whoever made it.", ("previousUID",)
    ),
    "token.issued": EventType(
        "A token was delivered.",
        ("secret",),
        ("tokenID", "previousTokenID", "expiresAt", "audiences", "grants", "legacySecret"),
    ),
    "token.discovered": EventType(
        "The scanner found a token in a Secret or ConfigMap, which is the owner.",
        ("tokenID", "state", "keys"),
        ("expiresAt", "audiences"),
    ),
    "token.invalidated": EventType(
        "Someone else killed a token: its account, anchor or signing key went away.",
        maybe=("tokenID", "expiresAt", "audiences", "state", "keys"),
    ),
    "token.revoked": EventType("tokenherd killed a token before it expired.", ("tokenID",)),
    "token.expiring": EventType(
        "A token's renewal is overdue, or one that the scanner found is about to expire.",
        ("tokenID", "expiresAt"),
        ("audiences", "state", "keys"),
    ),
    "token.used": EventType(
        "An audit log shows a token's first use.", ("address", "userAgent"), ("tokenID", "secret")
    ),
    "token.flagged": EventType(
        "A token was used from a new network, or after it was replaced.",
        ("address", "userAgent"),
        ("tokenID", "secret"),
    ),
    "access.expired": EventType("An owner's spec.expiresAt has come, so its access ends.", ("expiresAt",)),
    "preflight.passed": EventType("The account can now install its manifests.", maybe=("missing",)),
    "preflight.failed": EventType("The account cannot install its manifests.", maybe=("missing",)),
    "workload.restarted": EventType("A workload was rolled for a new token.", maybe=("tokenID",)),
    "reconcile.failed": EventType("An owner has a new problem. A retry causes no event.", ("message",)),
    "reconcile.recovered": EventType("An owner's last problem is gone."),
}
# What an audit log says of a token. Unlike the rest, these tell of no change.
USE_TYPES = ("token.used", "token.flagged")

HOLDER_KINDS = ("Secret", "ConfigMap")

_INSTANT = Meta(extra_json_schema={"format": "date-time"})


class Owner(Struct, frozen=True):
    """The object that asked, such as a ManagedToken. Its namespace is empty if it has none."""

    kind: str
    namespace: str
    name: str
    uid: str

    @property
    def short(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @property
    def is_holder(self) -> bool:
        """It asked for nothing: the scanner found a token in it."""
        return self.kind in HOLDER_KINDS


class Object(Struct, frozen=True):
    """What was written. For a token event, its account; for a reconcile or access event, the owner."""

    cluster: str
    kind: str
    namespace: str
    name: str
    uid: str

    @classmethod
    def at(cls, ref: Ref, uid: str = "") -> Self:
        return cls(ref.cluster, ref.kind, ref.namespace, ref.name, uid)

    @property
    def ref(self) -> Ref:
        return Ref(self.cluster, self.kind, self.namespace, self.name)


_Name = Annotated[str, Meta(max_length=MAX_NAME_LENGTH)]


class Cause(Struct, frozen=True, omit_defaults=True):
    """The change that prompted tokenherd to act. A timer or a resync names no object. For readers only."""

    change: Literal["created", "updated", "deleted", "timer", "resync"]
    cluster: _Name | None = None
    kind: _Name | None = None
    namespace: _Name | None = None
    name: _Name | None = None
    uid: _Name | None = None

    @classmethod
    def of(cls, change: Literal["created", "updated", "deleted"], ref: Ref, uid: str) -> Self:
        return cls(change, ref.cluster, ref.kind, ref.namespace, ref.name, uid)

    def __str__(self) -> str:
        if self.kind is None:
            return f"a {self.change}"
        ref = Ref(self.cluster or LOCAL, self.kind, self.namespace or "", self.name or "")
        return f"{ref} was {self.change}"


class Author(Struct, frozen=True):
    """Who last changed the spec, or asked for this rotation or revocation, as the admission webhook saw."""

    username: str
    uid: str = ""
    groups: tuple[str, ...] = ()


class SecretName(Struct, frozen=True):
    namespace: str
    name: str


class Grant(Struct, frozen=True, omit_defaults=True):
    """A role that the account is bound to. No namespace means the whole cluster."""

    kind: str
    name: str
    namespace: str | None = None
    rules: list[Json] | None = None  # Only for a role that tokenherd made.


class EventData(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """What happened. Fields may be added."""

    owner: Owner
    object: Object
    reason: Annotated[str, Meta(description="Why, in one word. Reasons may be added.")]
    message: Annotated[str | None, Meta(description="More about it, for people.")] = None
    confirmed: Annotated[
        bool, Meta(description="False if the write was planned before a crash, and may not have been made.")
    ] = True
    truncated: Annotated[
        bool, Meta(description="True if rules, subjects and grants were left out, as too large for the bus.")
    ] = False
    previous_uid: Annotated[str | None, Meta(description="The UID that the account had before.")] = field(
        default=None, name="previousUID"
    )
    token_id: Annotated[
        str | None,
        Meta(description="The token's jti claim. Where token.invalidated has none, all of the account's."),
    ] = field(default=None, name="tokenID")
    previous_token_id: Annotated[str | None, Meta(description="The token that this one replaces.")] = field(
        default=None, name="previousTokenID"
    )
    expires_at: Annotated[
        str | None,
        Meta(description="When the token or the access expires. A legacy token never does."),
        _INSTANT,
    ] = None
    audiences: Annotated[tuple[str, ...] | None, Meta(description="Who accepts the token.")] = None
    secret: Annotated[SecretName | None, Meta(description="Where the token is, on the local cluster.")] = None
    legacy_secret: Annotated[
        str | None, Meta(description="The Secret beside the account that a legacy token was copied from.")
    ] = None
    grants: Annotated[
        tuple[Grant, ...] | None, Meta(description="The roles that tokenherd had bound the account to.")
    ] = None
    rules: Annotated[list[Json] | None, Meta(description="All of the role's rules.")] = None
    role_ref: Annotated[Json | None, Meta(description="The binding's roleRef.")] = None
    subjects: Annotated[list[Json] | None, Meta(description="All of the binding's subjects.")] = None
    missing: Annotated[
        tuple[Missing, ...] | None, Meta(description="The permissions that the account lacks.")
    ] = None
    state: Annotated[str | None, Meta(description="From the scanner: alive, dead, foreign or unknown.")] = (
        None
    )
    keys: Annotated[
        tuple[str, ...] | None, Meta(description="From the scanner: the keys and annotations that hold it.")
    ] = None
    address: Annotated[str | None, Meta(description="Where the request came from.")] = None
    user_agent: Annotated[str | None, Meta(description="The client's own name for itself.")] = None
    caused_by: Cause | None = None
    owner_labels: Annotated[
        dict[str, str] | None, Meta(description="Those of the owner's labels that the administrator chose.")
    ] = None
    author: Author | None = None
    field_manager: Annotated[
        str | None,
        Meta(description="Where there is no author: the client's own name for itself. A hint only."),
    ] = None
    request_reason: Annotated[
        str | None, Meta(description="Why the revocation was asked for, in the words of whoever asked.")
    ] = None


class Event(Struct, frozen=True, kw_only=True):
    specversion: Literal["1.0"] = "1.0"
    id: Annotated[str, Meta(description="A repeat of an event has the same id.")]
    source: Annotated[str, Meta(description="/tokenherd/ and the installation's name.")]
    type: str
    time: Annotated[str, Meta(description="When tokenherd made or saw the change."), _INSTANT]
    datacontenttype: str = "application/json"
    traceparent: Annotated[str, Meta(description="The W3C trace context. It is a NATS header too.")]
    data: EventData

    @property
    def what(self) -> str:
        """The type's `noun.verb`."""
        return short_type(self.type)

    @property
    def at(self) -> datetime:
        return instant_of(self.time)

    @property
    def trace_id(self) -> str:
        return self.traceparent.partition("-")[2].partition("-")[0]


def event_type(what: str) -> str:
    return f"io.tokenherd.{what}.v1"


def short_type(type_name: str) -> str:
    return type_name.removeprefix("io.tokenherd.").removesuffix(".v1")


def instant_of(text: str) -> datetime:
    instant = msgspec.convert(text, datetime)
    if instant.tzinfo is None:
        raise ValueError("the time has no zone")
    return instant


def parse_event(body: bytes) -> Event | None:
    """None for what is no event. Unknown types and fields are fine."""
    try:
        event = msgspec.json.decode(body, type=Event)
        for text in (event.time, event.data.expires_at or event.time):
            instant_of(text)
    except (ValueError, RecursionError):
        return None
    return event
