"""CustomResourceDefinitions, generated from msgspec types."""

import msgspec

from tokenherd.model.api.managedtoken import ManagedToken
from tokenherd.model.api.managedtokenset import TEMPLATED, ManagedTokenSet
from tokenherd.model.api.rbacdefinition import RBACDefinition
from tokenherd.model.kinds import MANAGED_TOKEN, MANAGED_TOKEN_SET, RBAC_DEFINITION, Kind
from tokenherd.model.objects import Json

_READY = '.status.conditions[?(@.type=="Ready")]'


def managed_token_crd() -> Json:
    columns = [
        _column("Ready", f"{_READY}.status"),
        _column("Reason", f"{_READY}.reason"),
        _column("Account", ".status.serviceAccount"),
        _column("Secret", ".status.secretName"),
        # kubectl prints a date column as an age, which a time to come does not have.
        _column("Expires", ".status.expiresAt"),
        _column("Age", ".metadata.creationTimestamp") | {"type": "date"},
        _column("Grants", '.status.conditions[?(@.type=="GrantsEffective")].reason') | {"priority": 1},
        _column("Renews", ".status.renewAt") | {"priority": 1},
        _column("Token-ID", ".status.tokenID") | {"priority": 1},
        _column("Message", f"{_READY}.message") | {"priority": 1},
    ]
    return _definition(MANAGED_TOKEN, ManagedToken, short_names=["mtok"], columns=columns)


def managed_token_set_crd() -> Json:
    columns = [
        _column("Ready", f"{_READY}.status"),
        _column("Reason", f"{_READY}.reason"),
        _column("Children", ".status.children") | {"type": "integer"},
        _column("Failing", ".status.failing") | {"type": "integer"},
        _column("Age", ".metadata.creationTimestamp") | {"type": "date"},
        _column("Message", f"{_READY}.message") | {"priority": 1},
    ]
    definition = _definition(MANAGED_TOKEN_SET, ManagedTokenSet, short_names=["mtokset"], columns=columns)
    for path in TEMPLATED:
        node = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        for name in ("spec", "template", *path):
            node = node["properties"][name]
        # A placeholder is no name or label. What it gives is checked in each child.
        text = node.get("additionalProperties", node)
        text["maxLength"] = max(text["maxLength"], 512)
        for check in ("pattern", "x-kubernetes-validations"):
            text.pop(check, None)
    return definition


def rbac_definition_crd() -> Json:
    return _definition(RBAC_DEFINITION, RBACDefinition, short_names=["rbd", "rbacdef"], columns=[])


def _column(name: str, path: str) -> Json:
    return {"name": name, "type": "string", "jsonPath": path}


def _definition(kind: Kind, model: type, short_names: list[str], columns: list[Json]) -> Json:
    (root,), components = msgspec.json.schema_components([model], ref_template="{name}")
    version: Json = {"name": kind.versions[0], "served": True, "storage": True}
    if columns:  # They show the status, which only tokenherd's own kinds have.
        version |= {"subresources": {"status": {}}, "additionalPrinterColumns": columns}
    version["schema"] = {"openAPIV3Schema": structural(root, components)}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": kind.definition},
        "spec": {
            "group": kind.group,
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "names": {
                "kind": kind.name,
                "plural": kind.plural,
                "singular": kind.name.lower(),
                "shortNames": short_names,
            },
            "versions": [version],
        },
    }


def structural(schema: Json, components: dict[str, Json]) -> Json:
    """Kubernetes takes no references and no unions, and wants a type on every node."""
    node = dict(schema)
    while "$ref" in node or "anyOf" in node:
        if "$ref" in node:
            node = components[node.pop("$ref")] | node
        else:
            (present,) = (option for option in node.pop("anyOf") if option.get("type") != "null")
            node = present | node
    node.pop("title", None)
    if "enum" in node:
        node["type"] = "string"
    if "description" in node:
        node["description"] = " ".join(node["description"].split())
    for listing in ("required", "properties"):
        if not node.get(listing):
            node.pop(listing, None)
    # The server would write these into every object, where they only say what absence says.
    if node.get("default") in (None, False, "", [], (), {}):
        node.pop("default", None)
    if "properties" in node:
        if "default" in node:
            node["default"] = {}  # The server fills it from the defaults below.
        node["properties"] = {name: structural(sub, components) for name, sub in node["properties"].items()}
    for child in ("items", "additionalProperties"):
        if child in node:
            node[child] = structural(node[child], components)
    return {key: node[key] for key in sorted(node, key=lambda key: (key not in ("description", "type"), key))}
