"""rbac-manager's RBACDefinition API. A compatible CRD is generated from these types."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from tokenherd.model.api.selectors import Selector


class Subject(Struct, frozen=True, rename="camel"):
    """Who is granted. A ServiceAccount is created if it is missing."""

    kind: Annotated[Literal["Group", "ServiceAccount", "User"], Meta(description="What the name names.")]
    name: Annotated[str, Meta(description="The subject's name.")]
    namespace: Annotated[str, Meta(description="A ServiceAccount's namespace.")] = ""
    image_pull_secrets: Annotated[tuple[str, ...], Meta(description="A ServiceAccount's pull secrets.")] = ()
    automount_service_account_token: Annotated[
        bool | None, Meta(description="Whether pods get the ServiceAccount's token by default.")
    ] = None


class ClusterBinding(Struct, frozen=True, rename="camel"):
    """A grant on the whole cluster."""

    cluster_role: Annotated[str, Meta(description="The ClusterRole to grant.")]


class NamespacedBinding(Struct, frozen=True, rename="camel"):
    """A grant in one namespace, or in all that a selector picks."""

    cluster_role: Annotated[str, Meta(description="The ClusterRole to grant. It wins over role.")] = ""
    role: Annotated[str, Meta(description="The Role to grant.")] = ""
    namespace: Annotated[str, Meta(description="Where to grant. A selector wins over it.")] = ""
    namespace_selector: Selector | None = None


class Entry(Struct, frozen=True, rename="camel"):
    """Some subjects, and what they are granted."""

    name: Annotated[str, Meta(description="Goes into the names of the bindings.")]
    subjects: Annotated[tuple[Subject, ...], Meta(description="Users, groups and accounts.")]
    cluster_role_bindings: Annotated[
        tuple[ClusterBinding, ...], Meta(description="Cluster-wide grants.")
    ] = ()
    role_bindings: Annotated[tuple[NamespacedBinding, ...], Meta(description="Grants by namespace.")] = ()


class Unused(Struct, frozen=True):
    """Never written. Problems are told in Events."""


class RBACDefinition(Struct, frozen=True, rename="camel"):
    """ServiceAccounts and bindings, kept as declared. Compatible with rbac-manager's API."""

    rbac_bindings: Annotated[tuple[Entry, ...], Meta(description="The entries.")]
    status: Unused | None = None
