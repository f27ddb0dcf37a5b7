"""Audit events: CloudEvents 1.0, in structured JSON."""

from typing import Literal, Self

from msgspec import Struct, field

from tokenherd.model.refs import Ref
from tokenherd.model.snapshot import Json

EVENT_TYPES = (
    *(
        f"{noun}.{verb}"
        for noun in ("serviceaccount", "role", "rolebinding", "clusterrolebinding", "secret")
        for verb in ("created", "updated", "deleted")
    ),
    "serviceaccount.replaced",
    "token.issued",
    "token.invalidated",
    "token.revoked",
    "token.expiring",
    "preflight.passed",
    "preflight.failed",
    "workload.restarted",
    "reconcile.failed",
    "reconcile.recovered",
)


class Owner(Struct, frozen=True):
    kind: str
    namespace: str
    name: str
    uid: str


class Object(Struct, frozen=True):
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


class SecretName(Struct, frozen=True):
    namespace: str
    name: str


class Grant(Struct, frozen=True, omit_defaults=True):
    """A role that the account is bound to. No namespace means the whole cluster."""

    kind: str
    name: str
    namespace: str | None = None
    rules: list[Json] | None = None  # Only for the Role that tokenherd made.


class EventData(Struct, frozen=True, omit_defaults=True, rename="camel"):
    owner: Owner
    object: Object
    reason: str
    message: str | None = None
    confirmed: bool = True
    truncated: bool = False  # Rules, subjects and grants were left out, as too large for the bus.
    previous_uid: str | None = field(default=None, name="previousUID")
    token_id: str | None = field(default=None, name="tokenID")
    previous_token_id: str | None = field(default=None, name="previousTokenID")
    expires_at: str | None = None
    audiences: tuple[str, ...] | None = None
    secret: SecretName | None = None
    grants: tuple[Grant, ...] | None = None
    rules: list[Json] | None = None
    role_ref: Json | None = None
    subjects: list[Json] | None = None


class Event(Struct, frozen=True, kw_only=True):
    specversion: Literal["1.0"] = "1.0"
    id: str
    source: str
    type: str
    time: str
    datacontenttype: str = "application/json"
    traceparent: str
    data: EventData

    @property
    def what(self) -> str:
        """The type's `noun.verb`."""
        return self.type.removeprefix("io.tokenherd.").removesuffix(".v1")


def event_type(what: str) -> str:
    return f"io.tokenherd.{what}.v1"
