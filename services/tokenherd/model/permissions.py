"""Who asks, what they ask for, and what they lack."""

from typing import NamedTuple, Self

from msgspec import Struct, field

ACCOUNT_PREFIX = "system:serviceaccount:"


class Subject(Struct, frozen=True):
    """Someone as the API server sees them once they are authenticated."""

    user: str  # Empty: any member of the groups.
    groups: tuple[str, ...]

    @classmethod
    def of_account(cls, namespace: str, name: str, groups: tuple[str, ...] = ()) -> Self:
        return cls.of_user(f"{ACCOUNT_PREFIX}{namespace}:{name}", groups)

    @classmethod
    def of_user(cls, user: str, groups: tuple[str, ...] = ()) -> Self:
        """With the groups that the server adds by itself."""
        added = ["system:unauthenticated" if user == "system:anonymous" else "system:authenticated"]
        if account := cls(user, ()).account:
            added += ["system:serviceaccounts", f"system:serviceaccounts:{account[0]}"]
        return cls(user, tuple(dict.fromkeys((*groups, *added))))

    @property
    def account(self) -> tuple[str, str] | None:
        """The namespace and the name, for a ServiceAccount."""
        namespace, _, name = self.user.removeprefix(ACCOUNT_PREFIX).partition(":")
        is_account = self.user.startswith(ACCOUNT_PREFIX) and namespace and name and ":" not in name
        return (namespace, name) if is_account else None

    def __str__(self) -> str:
        if self.account:
            return f"ServiceAccount {'/'.join(self.account)}"
        return f"User {self.user}" if self.user else f"Group {self.groups[0]}"


class Permission(NamedTuple):
    """One verb on one thing. An empty field is the cluster scope, the core group, or no name."""

    namespace: str
    group: str
    resource: str  # With its subresource, as in pods/log.
    name: str
    verb: str
    url: str = ""  # In place of a group, a resource and a name.


class Missing(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """A permission that an install needs and its subject lacks."""

    namespace: str
    api_group: str
    resource: str
    name: str
    verb: str
    because: tuple[str, ...]  # The objects that need it, as in "Deployment shop/web".
    non_resource_url: str = field(default="", name="nonResourceURL")

    @property
    def permission(self) -> Permission:
        return Permission(
            self.namespace, self.api_group, self.resource, self.name, self.verb, self.non_resource_url
        )


class Verdict(Struct, frozen=True, omit_defaults=True):
    allowed: bool
    missing: tuple[Missing, ...]  # Sorted, so that equal verdicts compare equal.
    warnings: tuple[str, ...] = ()


class Resource(Struct, frozen=True, array_like=True):
    group: str
    plural: str
    namespaced: bool


class Kinds(Struct, frozen=True):
    """The kinds that a cluster serves."""

    served: dict[str, dict[str, Resource]]  # By apiVersion, then by kind.
    unavailable: frozenset[str] = frozenset()  # The apiVersions of aggregated APIs that do not answer.
