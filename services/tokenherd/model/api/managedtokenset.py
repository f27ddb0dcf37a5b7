"""The ManagedTokenSet API. Its CRD is generated from these types."""

from typing import Annotated

from msgspec import Meta, Struct

from tokenherd.model.api.fields import Annotations, Labels, about, checked
from tokenherd.model.api.managedtoken import CheckedSpec, Conditions, Spec, SpecAuthor
from tokenherd.model.api.selectors import BoundedSelector
from tokenherd.model.marks import PREFIX

SET_LABEL = PREFIX + "set"  # On a child: the name of its set.
# Where a template may use a cluster's name and labels: in these texts, and in the values of these maps.
TEMPLATED = (
    ("metadata", "name"),
    ("metadata", "labels"),
    ("metadata", "annotations"),
    ("spec", "serviceAccount", "name"),
    ("spec", "serviceAccount", "labels"),
    ("spec", "serviceAccount", "annotations"),
    ("spec", "secret", "name"),
    ("spec", "secret", "labels"),
    ("spec", "secret", "annotations"),
    ("spec", "secret", "data"),
)


class TemplateMetadata(Struct, frozen=True):
    """Each child's name, labels and annotations."""

    name: Annotated[
        Annotated[str, Meta(max_length=253)] | None,
        about(
            "Its name. Default: the set's name, with a dash and the cluster's if there is a clusterSelector."
        ),
    ] = None
    labels: Annotated[Labels, about("Labels to keep on it.")] = {}
    annotations: Annotated[Annotations, about("Annotations to keep on it.")] = {}


class Template(Struct, frozen=True):
    """Each child. With a clusterSelector, {{cluster.name}} and {{cluster.labels.KEY}} may stand in the names,
    labels and annotations of the child, its account and its Secret, and in the Secret's data."""

    metadata: TemplateMetadata = TemplateMetadata()
    spec: Annotated[CheckedSpec, about("The spec of a ManagedToken.")] = Spec()


class SetSpec(Struct, frozen=True, rename="camel"):
    """With both selectors, there is a child for each pair of a cluster and a namespace."""

    cluster_selector: Annotated[
        BoundedSelector | None,
        about("A child for each registered cluster that matches, with that as its spec.cluster."),
    ] = None
    namespace_selector: Annotated[
        BoundedSelector | None,
        about("A child in each namespace of this cluster that matches. Default: only in the set's own."),
    ] = None
    template: Template = Template()


class FailingChild(Struct, frozen=True, omit_defaults=True):
    """A child that fails, or that could not be made."""

    namespace: Annotated[str, about("Its namespace.")]
    name: Annotated[str, about("Its name.")]
    reason: Annotated[str, about("Why, in one word.")]
    message: Annotated[str, about("Why, and what to do about it.")]


class SetStatus(Struct, frozen=True, rename="camel"):
    """How the children are doing."""

    observed_generation: Annotated[int, about("The generation last acted on; -1 until first seen.")] = -1
    children: Annotated[int | None, about("How many there should be.")] = None
    ready: Annotated[int | None, about("How many are ready.")] = None
    failing: Annotated[
        int | None, about("How many are not ready, other than those that are new, disabled or expired.")
    ] = None
    failing_children: Annotated[tuple[FailingChild, ...], about("The first 5 of those.")] = ()
    accepted_spec: Annotated[
        str | None, about("The spec last accepted, as JSON. It stays in force while the guard is missing.")
    ] = None
    author: SpecAuthor | None = None
    conditions: Annotated[Conditions, about("Ready, which is true when no child is new or failing.")] = ()


class ManagedTokenSet(Struct, frozen=True):
    """Keeps one ManagedToken, its child, for each cluster or namespace that matches. Deleting the set deletes
    its children."""

    spec: Annotated[
        SetSpec,
        checked(
            (
                "has(self.clusterSelector) || has(self.namespaceSelector)",
                "set clusterSelector, namespaceSelector or both; {} matches all",
            ),
            (
                "!(has(self.clusterSelector) && has(self.template.spec.cluster))",
                "clusterSelector and template.spec.cluster exclude each other",
            ),
        ),
    ]
    status: SetStatus = SetStatus()
