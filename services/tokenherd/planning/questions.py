"""What a planner can ask beyond an object. The worker puts each but LimitUsed to the API server."""

from typing import Generic, TypeVar

from msgspec import Struct

from tokenherd.model.names import fingerprint
from tokenherd.model.permissions import Kinds, Missing
from tokenherd.model.refs import Ref

Answer = TypeVar("Answer")


class Question(Struct, Generic[Answer], frozen=True):
    pass


class WhoNames(Question[frozenset[Ref]], frozen=True):
    """Every owner that names the account, joined yet or not. None if some cannot be listed."""

    account: Ref


class IsRefused(Question[bool], frozen=True):
    """Whether the cluster refuses the token that this version of the Secret holds."""

    cluster: str
    secret: Ref
    version: str
    audiences: tuple[str, ...]


class AddressRefusesTokens(Question[bool], frozen=True):
    """Whether tokenherd's own address for the cluster refuses valid tokens, such as this Secret's."""

    cluster: str
    secret: Ref
    version: str
    audiences: tuple[str, ...]


class WhyUnguarded(Question[str], frozen=True):
    """What is wrong with the guard for this kind of owner, now that this version of one was read."""

    kind: str
    version: str


class Judgement(Struct, frozen=True):
    missing: tuple[Missing, ...] = ()
    fault: str = ""  # Why the manifests could not be checked.
    unlisted: int = 0  # How many more are missing.

    @property
    def passed(self) -> bool:
        return not (self.missing or self.unlisted or self.fault)

    @property
    def digest(self) -> str:
        return fingerprint(self.fault, *map(repr, self.missing), *map(str, filter(None, [self.unlisted])))


class CouldInstall(Question[Judgement], frozen=True):
    """Whether the account could install the manifests in the ConfigMap."""

    account: Ref
    config_map: Ref


class RoleExists(Question[bool | str], frozen=True):
    """Or as text, why that cannot be told. Unlike a failed `confirm`, that stops nothing."""

    role: Ref

    @property
    def cluster(self) -> str:
        return self.role.cluster


class RoleNames(Question[frozenset[str]], frozen=True):
    """Some seconds old, and empty if they cannot be read. With no namespace, those of the ClusterRoles."""

    cluster: str
    namespace: str


class ServedKinds(Question[Kinds | str], frozen=True):
    """Some seconds old. Or as text, why they cannot be read."""

    cluster: str


class LimitUsed(Question[float], frozen=True):
    """The share of its limit on audit events that a namespace has used."""

    namespace: Ref
