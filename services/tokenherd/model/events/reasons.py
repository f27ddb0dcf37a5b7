"""The one list of reasons, for audit events, Kubernetes Events, and a ManagedToken that is not ready."""

from enum import StrEnum

from msgspec import Struct
from msgspec.structs import force_setattr

from tokenherd.model.text.phrases import shortened


class Reason(StrEnum):
    # Why something was written, issued or revoked.
    REQUESTED = "Requested"
    ADOPTED = "Adopted"
    SPEC_CHANGED = "SpecChanged"
    DRIFTED = "Drifted"
    OBJECT_DELETED = "ObjectDeleted"
    OWNER_DELETED = "OwnerDeleted"
    ORPHANED = "Orphaned"
    OWNER_REPLACED = "OwnerReplaced"
    ACCOUNT_DELETED = "ServiceAccountDeleted"
    ACCOUNT_REPLACED = "ServiceAccountReplaced"
    ANCHOR_DELETED = "AnchorDeleted"
    SECRET_MISSING = "SecretMissing"
    SECRET_DAMAGED = "SecretDamaged"
    RENEWAL_DUE = "RenewalDue"
    RENEWED_EARLY = "RenewedEarly"
    LEGACY_TOKEN_CHANGED = "LegacyTokenChanged"
    LEGACY_TOKEN_INVALIDATED = "LegacyTokenInvalidated"
    ROTATION_REQUESTED = "RotationRequested"
    REVOCATION_REQUESTED = "RevocationRequested"
    SIGNING_KEY_RETIRED = "SigningKeyRetired"
    ENABLED = "Enabled"
    TOKEN_REPLACED = "TokenReplaced"
    RENEWAL_OVERDUE = "RenewalOverdue"
    PREFLIGHT_PASSED = "PreflightPassed"
    KUBECONFIG_CHANGED = "KubeconfigChanged"
    OVERLAP_ENDED = "OverlapEnded"
    TOO_MANY_TOKENS = "TooManyTokens"
    DELIVERY_ABANDONED = "DeliveryAbandoned"
    DELETION_ABANDONED = "DeletionAbandoned"
    RECOVERED = "Recovered"
    # What the scanner tells of a token that a Secret or ConfigMap holds, besides some of the above.
    TOKEN_FOUND = "TokenFound"
    EXPIRES_SOON = "ExpiresSoon"
    BOUND_OBJECT_DELETED = "BoundObjectDeleted"
    BOUND_OBJECT_REPLACED = "BoundObjectReplaced"
    # Why a token's use is reported.
    FIRST_USE = "FirstUse"
    NEW_NETWORK = "NewNetwork"
    USED_AFTER_REPLACEMENT = "UsedAfterReplacement"
    # What stands in an owner's way.
    CONFLICT = "Conflict"
    ACCOUNT_NOT_FOUND = "ServiceAccountNotFound"
    NAMESPACE_NOT_FOUND = "NamespaceNotFound"
    ROLE_NOT_FOUND = "RoleNotFound"
    CLUSTER_UNKNOWN = "ClusterUnknown"
    CLUSTER_UNREACHABLE = "ClusterUnreachable"
    PREFLIGHT_FAILED = "PreflightFailed"
    DISABLED = "Disabled"
    EXPIRED = "Expired"
    GUARD_MISSING = "GuardMissing"
    FORBIDDEN = "Forbidden"
    INVALID = "Invalid"
    TOKEN_REVIVED = "TokenRevived"
    SERVER_REFUSES_TOKEN = "ServerRefusesToken"
    WRITE_FAILED = "WriteFailed"
    RATE_LIMITED = "RateLimited"
    LIMIT_EXCEEDED = "LimitExceeded"
    # Why a grant has no effect, besides RoleNotFound.
    NOT_GRANTED = "NotGranted"
    UNKNOWN_RESOURCE = "UnknownResource"
    UNKNOWN_VERB = "UnknownVerb"
    CLUSTER_SCOPED = "ClusterScopedResource"
    WILDCARD_NAME = "WildcardResourceName"
    CANNOT_CHECK = "CannotCheck"


REPAIRS = frozenset(
    {
        Reason.DRIFTED,
        Reason.OBJECT_DELETED,
        Reason.ACCOUNT_DELETED,
        Reason.ACCOUNT_REPLACED,
        Reason.ANCHOR_DELETED,
        Reason.SIGNING_KEY_RETIRED,
        Reason.SECRET_MISSING,
        Reason.SECRET_DAMAGED,
    }
)


class Problem(Struct, frozen=True):
    """Something that keeps an owner from having what it asked for."""

    reason: Reason
    about: str  # With the reason, this tells a new problem from a retry of an old one.
    message: str

    def __post_init__(self) -> None:
        # Both can quote a tenant's text, and go into the journal and the audit log.
        force_setattr(self, "about", shortened(self.about, 1024))
        force_setattr(self, "message", shortened(self.message))
