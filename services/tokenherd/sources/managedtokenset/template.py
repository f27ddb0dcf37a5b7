"""Filling in a set's template. A value goes into one text of the result, and is never read again."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import msgspec

from tokenherd.model.api.cluster_labels import ClusterLabels
from tokenherd.model.api.managedtokenset import TEMPLATED, Template
from tokenherd.model.kinds import MANAGED_TOKEN
from tokenherd.model.marks import CLUSTER_LABEL
from tokenherd.model.objects import Json, Snapshot
from tokenherd.model.refs import LOCAL, Ref, is_object_name
from tokenherd.model.text.names import fit
from tokenherd.planning.desired import Child
from tokenherd.planning.objects.children import has_spec

_PLACEHOLDER = re.compile(r"\{\{([^{}]*)\}\}")
_NAME, _LABEL = "cluster.name", "cluster.labels."


def child_of(owner: Ref, spec: Json, namespace: str, cluster: str | None, labels: Mapping[str, str]) -> Child:
    """It raises ValueError if a label is missing, or the result is not valid."""
    filled = _for_cluster(spec.get("template") or {}, cluster, labels)
    metadata = msgspec.convert(filled, Template).metadata
    name = metadata.name or default_name(owner, cluster)
    if not is_object_name(name):
        raise ValueError(f"{name!r} cannot be a ManagedToken's name")
    own_labels = metadata.labels | ({CLUSTER_LABEL: cluster} if cluster else {})
    ref = Ref(LOCAL, MANAGED_TOKEN.name, namespace, name)
    return Child(ref, filled.get("spec", {}), own_labels, metadata.annotations)


def default_name(owner: Ref, cluster: str | None) -> str:
    return fit(owner.name, f"-{cluster}") if cluster else owner.name


def asks_for(parent: Snapshot, child: Snapshot, clusters: ClusterLabels) -> bool:
    """Whether the set's present spec gives just this child."""
    spec = parent.fields.get("spec") or {}
    cluster = (child.fields.get("spec") or {}).get("cluster") if "clusterSelector" in spec else None
    if "namespaceSelector" not in spec and parent.ref.namespace != child.ref.namespace:
        return False
    try:
        asked = child_of(
            parent.ref, spec, child.ref.namespace, cluster, clusters.by_name.get(cluster or "", {})
        )
    except ValueError:
        return False
    return asked.ref == child.ref and has_spec(child, asked.spec)


def _for_cluster(template: Json, cluster: str | None, labels: Mapping[str, str]) -> Json:
    def value_of(word: str) -> str:
        if word == _NAME:
            return cluster or ""
        if (key := word.removeprefix(_LABEL)) not in labels:
            raise ValueError(f"the cluster has no label {key}")
        return labels[key]

    filled = _filled(template, value_of)
    return filled | {"spec": filled.get("spec", {}) | {"cluster": cluster}} if cluster else filled


def sample_of(spec: Json) -> Template:
    """What any child of a set with this spec is like. It raises ValueError for a fault of them all."""

    def value_of(word: str) -> str:
        if word != _NAME and not word.startswith(_LABEL):
            raise ValueError(f"{{{{{word}}}}} is neither {{{{{_NAME}}}}} nor {{{{{_LABEL}KEY}}}}")
        if "clusterSelector" not in spec:
            raise ValueError(f"{{{{{word}}}}} needs a clusterSelector")
        return "x"

    return msgspec.convert(_filled(spec.get("template") or {}, value_of), Template)


def _filled(template: Json, value_of: Callable[[str], str]) -> Json:
    fill = partial(_PLACEHOLDER.sub, lambda found: value_of(found[1].strip()))
    for path in TEMPLATED:
        template = _filled_at(template, path, fill)
    return template


def _filled_at(node: Any, path: tuple[str, ...], fill: Callable[[str], str]) -> Any:
    if not path:
        return fill(node) if isinstance(node, str) else {key: fill(text) for key, text in node.items()}
    return node | {path[0]: _filled_at(node[path[0]], path[1:], fill)} if path[0] in node else node
