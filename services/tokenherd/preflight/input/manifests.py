"""Reads objects from files, and keeps only the fields that decide a permission."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from tokenherd.model.kinds import DEFINITION, RBAC_GROUP
from tokenherd.model.text.yaml import InvalidInput, Origin, Reader
from tokenherd.preflight.input.kinds import Definition
from tokenherd.preflight.limits import COMMAND, Limits
from tokenherd.preflight.rbac.objects import RBAC_KINDS, Binding, Metadata, Role
from tokenherd.preflight.required import policies
from tokenherd.preflight.required.policies import Policy

T = TypeVar("T")

_TYPE_WORD = re.compile(r"[-./A-Za-z0-9]{1,317}")  # As long as a group and a version can be.

# Deleting one of these takes a while: it has a grace period, or the control plane gives it a finalizer.
_DELETED_SLOWLY = {
    ("", "Namespace"),
    ("", "PersistentVolume"),
    ("", "PersistentVolumeClaim"),
    ("", "Pod"),
    (DEFINITION.group, DEFINITION.name),
    ("networking.k8s.io", "ServiceCIDR"),
    ("storage.k8s.io", "VolumeAttributesClass"),
}


class _Head(Struct, rename="camel"):
    api_version: str
    kind: str
    metadata: Metadata


class Manifest(NamedTuple):
    origin: Origin
    api_version: str
    kind: str
    metadata: Metadata
    body: Role | Binding | Definition | Policy | None
    is_deleted_slowly: bool
    typed_list: str = ""  # The kind of the document that holds it, such as ConfigMapList.
    warning: str = ""


def read_manifests(
    files: Iterable[tuple[str, bytes]], limits: Limits = COMMAND, *, may_be_empty: bool = False
) -> list[Manifest]:
    """`files` are names, for messages, and contents."""
    manifests: list[Manifest] = []
    reader, names, count = Reader(limits.size, limits.values), [], 0
    for file, content in files:
        names.append(file)
        for origin, value, lines, repeated in reader.documents(content, file):
            found = list(islice(_objects(value, origin, lines), limits.objects + 1))
            if (count := count + (len(found) or 1)) > limits.objects:
                raise origin.error(f"the input has more than {limits.objects:,} objects and empty documents")
            if found and found[0].origin.item and isinstance(value, dict) and value.get("kind") != "List":
                found[0] = found[0]._replace(typed_list=str(value.get("kind")))
            if found and (key := next((key for key in ("kind", "metadata") if key in repeated), None)):
                problem = f"{key} is given twice and only the last counts; is a --- missing above it?"
                found[0] = found[0]._replace(warning=f"{origin._replace(line=repeated[key])}: {problem}")
            manifests += found
    if not (manifests or may_be_empty):
        where = ", ".join(names[:3]) + (", ..." if len(names) > 3 else "")
        raise InvalidInput(f"there is no Kubernetes object in {where or 'the input'}")
    return manifests


def _objects(value: Any, origin: Origin, lines: dict[int, int]) -> Iterator[Manifest]:
    if value is None or value == {}:
        return
    if isinstance(value, list):
        value = {"kind": "List", "items": value}
    if not isinstance(value, dict):
        raise origin.error("it is plain text, not a Kubernetes object")
    for key, example in (("kind", "ConfigMap"), ("apiVersion", "apps/v1")):
        if isinstance(word := value.get(key), str) and word and not _TYPE_WORD.fullmatch(word):
            # Not quoted: a lost line break can make a Secret's data part of it.
            raise origin.error(f"its {key} is not one word such as {example}")
    if "items" not in value:  # This alone makes a list for kubectl, whatever the kind.
        yield _manifest(value, origin)
        return
    kind = str(value.get("kind") or "List")
    if not isinstance(value["items"], list | None):
        raise origin.error(f"the items of this {kind} are not a list")
    for number, item in enumerate(value["items"] or (), 1):
        within = origin._replace(item=number, line=lines.get(id(item), origin.line))
        # The items of a typed list, as the API server sends it, do not say what they are.
        if kind != "List" and item and isinstance(item, dict):
            implied = {"apiVersion": value.get("apiVersion"), "kind": kind.removesuffix("List")}
            item = item | {key: item.get(key) or implied[key] for key in implied}
        yield from _objects(item, within, lines)


def _manifest(value: dict[str, Any], origin: Origin) -> Manifest:
    for key in ("kind", "apiVersion"):
        if not value.get(key):
            raise origin.error(f"it has no {key}, so it is not a Kubernetes object")
    if value["kind"] == "Kustomization" and str(value["apiVersion"]).startswith("kustomize.config.k8s.io/"):
        raise origin.error("render a kustomization first: kustomize build DIR | tokenherd preflight -f - ...")
    head = _convert(value, _Head, origin)
    metadata = head.metadata
    if not (metadata.name or metadata.generate_name):
        raise origin.error(f"this {head.kind} has no metadata.name")
    group = head.api_version.rpartition("/")[0]
    body: Role | Binding | Definition | Policy | None = None
    if group == RBAC_GROUP and head.kind in RBAC_KINDS:
        body = _convert(value, RBAC_KINDS[head.kind], origin)
    elif (group, head.kind) == (DEFINITION.group, DEFINITION.name):
        body = _convert(value, Definition, origin)
    elif group == policies.GROUP and head.kind.removesuffix("Binding").endswith("AdmissionPolicy"):
        body = _convert(value, Policy, origin)
    spec = value.get("spec")
    has_balancer = head.kind == "Service" and isinstance(spec, dict) and spec.get("type") == "LoadBalancer"
    is_slow = bool(metadata.finalizers) or has_balancer or (group, head.kind) in _DELETED_SLOWLY
    return Manifest(origin, head.api_version.removeprefix("/"), head.kind, metadata, body, is_slow)


def _convert(value: dict[str, Any], into: type[T], origin: Origin) -> T:
    try:
        return msgspec.convert(value, into)
    except msgspec.ValidationError as error:
        problem = str(error).replace("`$.", "`").replace(" | null", "")
        if any(f"Expected `str`, got `{scalar}`" in problem for scalar in ("bool", "int", "float")):
            problem += "; kubectl refuses that too, so put the value in quotes"
        kind = value["kind"] if isinstance(value["kind"], str) else "object"
        raise origin.error(f"invalid {kind}: {problem}") from None
