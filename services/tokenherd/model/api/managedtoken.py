"""The ManagedToken API. Its CRD is generated from these types, and `kubectl explain` shows these words."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from tokenherd.model.api.fields import (
    ANNOTATION_KEYS,
    AnnotationValue,
    DnsLabel,
    Labels,
    ObjectName,
    about,
    checked,
)
from tokenherd.model.api.grants import CheckedBinding, Rule, Word
from tokenherd.model.api.secret import CheckedSecretSpec, SecretSpec
from tokenherd.model.kinds import KUBESPHERE_ROLE, MANAGED_PULL_SECRETS, can_exist
from tokenherd.model.refs import Ref
from tokenherd.model.text.times import DURATION_PATTERN

_IS_DURATION = f"self.matches('{DURATION_PATTERN}')"

# Other controllers act on these as if whoever wrote the account had asked, and that would be tokenherd.
RESERVED_ON_ACCOUNTS = (KUBESPHERE_ROLE, MANAGED_PULL_SECRETS)
_AccountAnnotations = Annotated[
    dict[str, AnnotationValue],
    Meta(max_length=32),
    checked(
        *ANNOTATION_KEYS,
        *(
            (f"!('{key}' in self)", f"{key} must be set on the account itself")
            for key in RESERVED_ON_ACCOUNTS
        ),
    ),
]
# The format alone lets through some text that is no time.
_RFC_3339 = (
    "^[1-9][0-9]{3}-[0-9]{2}-[0-9]{2}[Tt][0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]{1,9})?"
    "([Zz]|[+-]([01][0-9]|2[0-3]):[0-5][0-9])$"
)
Instant = Annotated[str, Meta(extra_json_schema={"format": "date-time"})]


class AccountSpec(Struct, frozen=True, rename="camel"):
    """The ServiceAccount that the token is for. One that someone else made is used as it is, and is never
    changed or deleted."""

    name: Annotated[ObjectName | None, about("The account's name. Default: this object's name.")] = None
    namespace: Annotated[
        DnsLabel | None, about("The account's namespace. Default: this object's namespace.")
    ] = None
    create: Annotated[
        bool, about("Whether to create a missing account. If false, wait for it. Default: true.")
    ] = True
    image_pull_secrets: Annotated[
        tuple[ObjectName, ...],
        Meta(max_length=64),
        about("Names of pull secrets to add, if tokenherd made the account. Those that others add stay."),
    ] = ()
    labels: Annotated[Labels, about("Labels to keep on the account, if tokenherd made it.")] = {}
    annotations: Annotated[
        _AccountAnnotations, about("Annotations to keep on the account, if tokenherd made it.")
    ] = {}


class TokenSpec(Struct, frozen=True, rename="camel"):
    """How long tokens live, and who accepts them."""

    lifetime: Annotated[
        str,
        Meta(max_length=32),
        about("How long a token lives, from 10m to 8760h. The API server may grant less. Default: 24h."),
        checked(
            (
                f"{_IS_DURATION} && duration(self) >= duration('10m') && duration(self) <= duration('8760h')",
                "must be a duration from 10m to 8760h, such as 24h or 1h30m (there is no unit for days)",
            )
        ),
    ] = "24h"
    renew_before: Annotated[
        Annotated[
            str,
            Meta(max_length=32),
            checked(
                (
                    f"{_IS_DURATION} && duration(self) >= duration('30s')",
                    "must be a duration of at least 30s, such as 8h",
                )
            ),
        ]
        | None,
        about("How long before it expires a token is replaced. Default: when 20 to 30% of its life is left."),
    ] = None
    audiences: Annotated[
        tuple[Word, ...],
        Meta(max_length=32),
        about(
            "Who the token is for. Default: the API server. It refuses a token that is made only for others."
        ),
    ] = ()
    overlap: Annotated[
        Annotated[
            str,
            Meta(max_length=32),
            checked(
                (
                    f"{_IS_DURATION} && duration(self) <= duration('8760h')",
                    "must be a duration from 0s to 8760h, such as 10m",
                )
            ),
        ]
        | None,
        about("How long a replaced token keeps working, such as 10m. Default: until it expires."),
    ] = None
    legacy: Annotated[
        bool,
        about(
            "Copy the long-lived token Secret that the account lists, if there is one. That token cannot be "
            "rotated or revoked. Default: false."
        ),
    ] = False


class Workload(Struct, frozen=True):
    """A workload in this object's namespace, or an External Secrets PushSecret, which then pushes again."""

    kind: Annotated[
        Literal["Deployment", "StatefulSet", "DaemonSet", "PushSecret"], about("The workload's kind.")
    ]
    name: Annotated[ObjectName, about("The workload's name.")]


class Preflight(Struct, frozen=True, rename="camel"):
    """Holds back the first token until the account could install some manifests."""

    config_map: Annotated[
        ObjectName,
        about(
            "A ConfigMap in this object's namespace, each key of which holds manifests. Objects that name no "
            "namespace are taken to be in the account's."
        ),
    ]


class Spec(Struct, frozen=True, rename="camel"):
    """What is wanted. Every field is optional."""

    cluster: Annotated[
        DnsLabel | None,
        about("The cluster that has the account and its RBAC. The Secret stays here. Default: local."),
    ] = None
    service_account: AccountSpec = AccountSpec()
    rules: Annotated[
        tuple[Rule, ...],
        Meta(max_length=256),
        about("Permissions in the account's namespace, given through a Role and a binding of its own."),
    ] = ()
    bindings: Annotated[
        tuple[CheckedBinding, ...], Meta(max_length=12), about("More grants, and where each applies.")
    ] = ()
    token: Annotated[
        TokenSpec,
        checked(
            (
                "!has(self.renewBefore) || duration(self.renewBefore) < duration(self.lifetime)",
                "renewBefore must be shorter than lifetime",
            )
        ),
    ] = TokenSpec()
    secret: CheckedSecretSpec = SecretSpec()
    restart: Annotated[
        tuple[Workload, ...], Meta(max_length=4), about("Workloads to roll each time the token is replaced.")
    ] = ()
    preflight: Preflight | None = None
    disabled: Annotated[
        bool,
        about("Revoke every token, and issue none. The Secret stays, with its dead token. Default: false."),
    ] = False
    expires_at: Annotated[
        Annotated[Instant, Meta(pattern=_RFC_3339, max_length=40)] | None,
        about(
            "When the access ends, such as 2027-01-08T17:00:00Z. Then the tokens die and the grants are "
            "removed. A later time brings the access back. Default: never."
        ),
    ] = None
    # With no default in the schema, which would change the spec of every stored object.
    deletion_policy: Annotated[
        Literal["Delete", "Orphan"] | None,
        about(
            "With Orphan, deleting this object leaves the account, its grants and the Secret, and its tokens "
            "work until they expire. Default: Delete."
        ),
    ] = None


CheckedSpec = Annotated[
    Spec,
    checked(
        (
            "!(has(self.expiresAt) && has(self.token) && has(self.token.legacy) && self.token.legacy)",
            "expiresAt and token.legacy exclude each other, since a legacy token cannot be ended",
        ),
        (
            "!(has(self.expiresAt) && has(self.deletionPolicy) && self.deletionPolicy == 'Orphan')",
            "expiresAt and deletionPolicy: Orphan exclude each other, since orphaned grants never end",
        ),
    ),
]


class Condition(Struct, frozen=True, rename="camel"):
    """One aspect of the object's state."""

    type: Annotated[
        str, about("The aspect. A ManagedToken is Ready when it has a live token and every grant.")
    ]
    status: Annotated[Literal["True", "False", "Unknown"], about("Whether the condition holds.")]
    reason: Annotated[str, about("Why, in one word.")] = ""
    message: Annotated[str, about("Why, and what to do about it.")] = ""
    last_transition_time: Annotated[Instant | None, about("When the status last flipped.")] = None
    observed_generation: Annotated[int | None, about("The generation that this describes.")] = None


Conditions = Annotated[
    tuple[Condition, ...],
    Meta(extra_json_schema={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}),
]


class LiveToken(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """One token."""

    id: Annotated[str, about("Its jti claim.")]
    anchor: Annotated[str, about("The Secret whose deletion kills it, as cluster/Secret/namespace/name.")]
    expires_at: Annotated[Instant | None, about("When it expires. A legacy token never does.")] = None

    @property
    def anchor_ref(self) -> Ref | None:
        ref = Ref.from_key(self.anchor)
        return ref if ref and ref.kind == "Secret" and can_exist(ref) else None


class Handled(Struct, frozen=True, rename="camel"):
    """The requests that have been carried out, by the values of their annotations."""

    rotate: Annotated[str | None, about("Of tokenherd.io/rotate.")] = None
    revoke: Annotated[str | None, about("Of tokenherd.io/revoke.")] = None
    revoke_token: Annotated[str | None, about("Of tokenherd.io/revoke-token.")] = None


class Lack(Struct, frozen=True, rename="camel"):
    """One permission. An empty field is the cluster scope, the core group, or no name."""

    namespace: Annotated[str, about("Where it is needed.")] = ""
    api_group: Annotated[str, about("The resource's API group.")] = ""
    resource: Annotated[str, about("The resource, with any subresource.")] = ""
    name: Annotated[str, about("The object's name.")] = ""
    verb: Annotated[str, about("The verb.")] = ""
    non_resource_url: Annotated[str, about("A URL, in place of a resource.")] = field(
        default="", name="nonResourceURL"
    )
    because: Annotated[tuple[str, ...], about("The objects that need it.")] = ()


class PreflightStatus(Struct, frozen=True, rename="camel"):
    """The last preflight's verdict."""

    digest: Annotated[str, about("Changes when the verdict does.")] = ""
    missing_count: Annotated[int | None, about("How many permissions the account lacks.")] = None
    missing: Annotated[tuple[Lack, ...], about("The first 100 of them.")] = ()


class SpecAuthor(Struct, frozen=True):
    """Who last changed the spec, as the admission webhook saw. It is absent if the webhook did not."""

    username: Annotated[str, about("The user's name.")] = ""
    uid: Annotated[str, about("The user's UID, if the authenticator gives one.")] = ""
    groups: Annotated[tuple[str, ...], about("The user's groups.")] = ()
    generation: Annotated[int, about("The generation that the user wrote.")] = 0


class Status(Struct, frozen=True, rename="camel"):
    """What tokenherd saw and did. It never holds a token."""

    observed_generation: Annotated[int, about("The generation last acted on; -1 until first seen.")] = -1
    service_account: Annotated[
        str | None, about("The account, as namespace/name, or cluster:namespace/name.")
    ] = None
    service_account_uid: Annotated[str | None, about("The account's UID.")] = field(
        default=None, name="serviceAccountUID"
    )
    secret_name: Annotated[str | None, about("The Secret that holds the token.")] = None
    token_id: Annotated[str | None, about("The current token's jti claim.")] = field(
        default=None, name="tokenID"
    )
    live_tokens: Annotated[
        tuple[LiveToken, ...], about("Every delivered token that still works, or is not known to be dead.")
    ] = ()
    expires_at: Annotated[Instant | None, about("When the current token expires.")] = None
    renew_at: Annotated[Instant | None, about("When the current token will be replaced.")] = None
    server: Annotated[str | None, about("The API server's URL in the delivered kubeconfig.")] = None
    accepted_spec: Annotated[
        str | None, about("The spec last accepted, as JSON. It stays in force while the guard is missing.")
    ] = None
    deletion_policy: Annotated[
        str | None, about("Orphan, once that policy is recorded on the objects. Otherwise absent.")
    ] = None
    author: SpecAuthor | None = None
    handled: Handled | None = None
    restarted_for: Annotated[
        str | None, about("The id of the last token that restarts were finished for.")
    ] = None
    preflight: PreflightStatus | None = None
    conditions: Annotated[
        Conditions,
        about(
            "Ready and GrantsEffective; RenewalOverdue, PreflightPassed, Throttled and LimitExceeded where "
            "they apply."
        ),
    ] = ()

    @property
    def ready(self) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == "Ready"), None)

    @property
    def live_token_ids(self) -> tuple[str, ...]:
        return tuple(token.id for token in self.live_tokens)


class ManagedToken(Struct, frozen=True):
    """A ServiceAccount, its permissions, and a Secret with a token for it. tokenherd renews the token, and
    replaces it when it dies. Deleting this object kills its tokens and removes what tokenherd made."""

    spec: CheckedSpec = Spec()
    status: Status = Status()
