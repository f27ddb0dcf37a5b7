"""Objects out of files, cut down to the fields that decide a permission."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from tokenherd.model.kinds import DEFINITION, RBAC_GROUP
from tokenherd.model.refs import is_dns_label
from tokenherd.preflight import policies
from tokenherd.preflight.documents import MAX_BYTES, Document, InvalidManifests, Origin, too_large
from tokenherd.preflight.json_stream import json_documents
from tokenherd.preflight.kinds import Definition
from tokenherd.preflight.policies import Policy
from tokenherd.preflight.rbac import RBAC_KINDS, Binding, Metadata, Role
from tokenherd.preflight.yaml_stream import yaml_documents

T = TypeVar("T")

# YAML's flow style starts with a brace too, and JSON values can be parted by YAML's ---.
_STARTS_AS_JSON = re.compile(r'\s*(\[\s*)?\{\s*"')
_SEPARATOR = "\n---"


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


def read_manifests(files: Iterable[tuple[str, bytes]]) -> list[Manifest]:
    """`files` are names, for messages, and contents."""
    manifests: list[Manifest] = []
    names, size = [], 0
    for file, content in files:
        names.append(file)
        if (size := size + len(content)) > MAX_BYTES:
            raise too_large(file)
        for origin, value, lines in _documents(file, content):
            manifests += _objects(value, origin, lines, {})
    if not manifests:
        where = ", ".join(names[:3]) + (", ..." if len(names) > 3 else "")
        raise InvalidManifests(f"there is no Kubernetes object in {where or 'the input'}")
    return manifests


def _documents(file: str, content: bytes) -> Iterator[Document]:
    # Like kubectl, it minds neither a stray byte nor the BOMs of files that were joined.
    text = content.decode(json.detect_encoding(content), errors="replace").replace("\ufeff", "")
    is_json = _STARTS_AS_JSON.match(text) and _SEPARATOR not in text
    return json_documents(file, text) if is_json else yaml_documents(file, text)


def _objects(
    value: Any, origin: Origin, lines: dict[int, int], implied: dict[str, Any]
) -> Iterator[Manifest]:
    if value is None or value == {}:
        return
    if isinstance(value, list):
        value = {"kind": "List", "items": value}
    if not isinstance(value, dict):
        raise origin.fault("it is plain text, not a Kubernetes object")
    kind = value.get("kind")
    if not (isinstance(kind, str) and kind.endswith("List") and "items" in value):
        yield _manifest(implied | value, origin)
        return
    if not isinstance(value["items"], list | None):
        raise origin.fault(f"the items of this {kind} are not a list")
    # The items of a typed list, as the API server sends it, do not say what they are.
    implied = {"apiVersion": value.get("apiVersion"), "kind": kind.removesuffix("List")}
    for number, item in enumerate(value["items"] or (), 1):
        within = origin._replace(item=number, line=lines.get(id(item), origin.line))
        yield from _objects(item, within, lines, implied if kind != "List" else {})


def _manifest(value: dict[str, Any], origin: Origin) -> Manifest:
    for key in ("kind", "apiVersion"):
        if not value.get(key):
            raise origin.fault(f"it has no {key}, so it is not a Kubernetes object")
    if value["kind"] == "Kustomization" and str(value["apiVersion"]).startswith("kustomize.config.k8s.io/"):
        raise origin.fault("render a kustomization first: kustomize build DIR | tokenherd preflight -f - ...")
    head = _convert(value, _Head, origin)
    metadata = head.metadata
    if not (metadata.name or metadata.generate_name):
        raise origin.fault(f"this {head.kind} has no metadata.name")
    if metadata.namespace and not is_dns_label(metadata.namespace):
        raise origin.fault(f"{metadata.namespace!r} is not a valid name for a namespace")
    group = head.api_version.rpartition("/")[0]
    body: Role | Binding | Definition | Policy | None = None
    if group == RBAC_GROUP and head.kind in RBAC_KINDS:
        body = _convert(value, RBAC_KINDS[head.kind], origin)
    elif (group, head.kind) == (DEFINITION.group, DEFINITION.name):
        body = _convert(value, Definition, origin)
    elif group == policies.GROUP and head.kind.removesuffix("Binding").endswith("AdmissionPolicy"):
        body = _convert(value, Policy, origin)
    return Manifest(origin, head.api_version, head.kind, metadata, body)


def _convert(value: dict[str, Any], into: type[T], origin: Origin) -> T:
    try:
        return msgspec.convert(value, into)
    except msgspec.ValidationError as error:
        problem = str(error).replace("`$.", "`").replace(" | null", "")
        raise origin.fault(f"invalid {value['kind']}: {problem}") from None
