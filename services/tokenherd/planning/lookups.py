"""What the planner can ask besides reading an object. `reconciler/lookups/` has the answers."""

from typing import Generic, TypeVar

from msgspec import Struct

from tokenherd.model.api.authors import Authorship
from tokenherd.model.api.cluster_labels import ClusterLabels
from tokenherd.model.permissions import Kinds, Missing
from tokenherd.model.refs import Ref
from tokenherd.model.secret_keys import Form
from tokenherd.model.text.names import fingerprint

Answer = TypeVar("Answer")


class Lookup(Struct, Generic[Answer], frozen=True):
    pass


class OwnersOfAccount(Lookup[frozenset[Ref]], frozen=True):
    """Every owner that names the account, joined yet or not. None if some cannot be listed."""

    account: Ref


class IsRefused(Lookup[bool], frozen=True):
    """Whether the cluster refuses the token that this version of the Secret holds."""

    cluster: str
    secret: Ref
    version: str
    audiences: tuple[str, ...]


class AddressRefusesTokens(Lookup[bool], frozen=True):
    """Whether tokenherd's own address for the cluster refuses valid tokens, such as this Secret's."""

    cluster: str
    secret: Ref
    version: str
    audiences: tuple[str, ...]


class KeysWithoutToken(Lookup[tuple[str, ...]], frozen=True):
    """Those of these keys in which this version of the Secret has no token that could be replaced."""

    secret: Ref
    version: str
    keys: tuple[tuple[str, Form], ...]


class GuardFault(Lookup[str], frozen=True):
    """What is wrong with the guard for this kind of owner, now that this version of one was read."""

    kind: str
    version: str


class WebhookVersion(Lookup[str], frozen=True):
    """The version of the webhook's configuration, now that this record was read. Empty if it is off."""

    record: Authorship
    about: str


class OwnUsername(Lookup[str], frozen=True):
    """Whom the local cluster takes tokenherd for."""


class PreflightResult(Struct, frozen=True):
    missing: tuple[Missing, ...] = ()
    fault: str = ""  # Why the manifests could not be checked.
    unlisted: int = 0  # How many more are missing.

    @property
    def passed(self) -> bool:
        return not (self.missing or self.unlisted or self.fault)

    @property
    def digest(self) -> str:
        return fingerprint(self.fault, *map(repr, self.missing), *map(str, filter(None, [self.unlisted])))


class CouldInstall(Lookup[PreflightResult], frozen=True):
    """Whether the account could install the manifests in the ConfigMap."""

    account: Ref
    config_map: Ref


class RoleExists(Lookup[bool | str], frozen=True):
    """Or as text, why that cannot be told. Unlike a failed `get_live`, that stops nothing."""

    role: Ref

    @property
    def cluster(self) -> str:
        return self.role.cluster


class RoleNames(Lookup[frozenset[str]], frozen=True):
    """Some seconds old, and empty if they cannot be read. With no namespace, those of the ClusterRoles."""

    cluster: str
    namespace: str


class ServedKinds(Lookup[Kinds | str], frozen=True):
    """Some seconds old. Or as text, why they cannot be read."""

    cluster: str


class RegisteredClusters(Lookup[ClusterLabels], frozen=True):
    """From the reconciler's own watch, unless `live`."""

    live: bool = False


class LimitUsed(Lookup[float], frozen=True):
    """The share of its limit on audit events that a namespace has used, or 0 while it is within it."""

    namespace: Ref
