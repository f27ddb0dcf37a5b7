"""Which resource a kind is, by discovery and by CRDs that are not installed yet."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from tokenherd.model.permissions import Kinds, Resource


class _Names(Struct):
    kind: str
    plural: str


class _Version(Struct):
    name: str
    served: bool | None = True


class _Spec(Struct):
    group: str
    names: _Names
    scope: Literal["Cluster", "Namespaced"]
    versions: list[_Version] = []


class Definition(Struct):
    """A CustomResourceDefinition."""

    spec: _Spec


def with_definitions(kinds: Kinds, definitions: Iterable[Definition]) -> Kinds:
    served = {api_version: dict(resources) for api_version, resources in kinds.served.items()}
    for spec in (definition.spec for definition in definitions):
        resource = Resource(spec.group, spec.names.plural, spec.scope == "Namespaced")
        for version in spec.versions:
            if version.served:
                served.setdefault(f"{spec.group}/{version.name}", {})[spec.names.kind] = resource
    return Kinds(served, kinds.unavailable)


def why_unknown(kinds: Kinds, api_version: str, kind: str) -> str:
    problem = f"unknown kind {kind} in {api_version}"
    if api_version in kinds.unavailable:
        return f"{problem}: that aggregated API does not answer; see kubectl get apiservices"
    alike = sorted(
        f"{name} in {version}"
        for version, resources in kinds.served.items()
        for name in resources
        if name.lower() == kind.lower()
    )
    if alike:
        return f"{problem}; there is {' and '.join(alike)}"
    return f"{problem}: no CRD for it is installed or among the manifests"
