"""A field that is added to the spec must be given to the guard, or be named here as needing nothing more."""

import re

import pytest
import yaml

from tests.support.herd import tokenherd
from tokenherd.manifests.admission.managedtoken import MAX_BINDINGS, MAX_RESTARTS, managed_token_guard
from tokenherd.manifests.crd import managed_token_crd

SPEC = managed_token_crd()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
# Whoever may mint the token and create the Secret may choose these.
NEED_NOTHING_MORE = {
    "token": {"lifetime", "renewBefore", "audiences", "overlap"},
    "secret": {
        "name",
        "format",
        "server",
        "caBundle",
        "mountPath",
        "labels",
        "annotations",
        "data",
        "type",
        "keys",
    },
    "rules": {"apiGroups", "resources", "verbs", "resourceNames"},  # `escalate` allows any rule.
}


def test_the_guard_reads_every_field_that_can_ask_for_more():
    policies = [document["spec"] for document in managed_token_guard() if "variables" in document["spec"]]
    parts = ("matchConditions", "variables", "validations")
    cel = " ".join(item["expression"] for policy in policies for part in parts for item in policy[part])
    read = set(re.findall(r"\w+", cel)) | {"secret", "expiresAt"}

    for name, field in SPEC["properties"].items():
        inner = set(field.get("items", field).get("properties", ())) - NEED_NOTHING_MORE.get(name, set())
        assert {name, *inner} <= read


def test_the_guard_checks_as_many_entries_as_the_crd_allows():
    limits = [SPEC["properties"][name]["maxItems"] for name in ("bindings", "restart")]
    assert limits == [MAX_BINDINGS, MAX_RESTARTS]


@pytest.mark.parametrize(
    ("sources", "names"),
    [
        ("addon", set()),
        ("kubesphere", {"kubesphere"}),
        (
            "managedtoken",
            {
                "managedtoken",
                "managedtoken-bindings",
                "managedtoken-roles",
                "managedtoken-deletion",
                "privileged-namespace",
                *(f"managedtokenset{part}" for part in ("", "-bindings", "-roles")),
                "view",
                "edit",
            },
        ),
    ],
)
def test_crds_prints_the_guard_and_roles_of_the_enabled_sources(sources, names):
    documents = yaml.safe_load_all(tokenherd("crds", TOKENHERD_SOURCES=sources).stdout)
    rest = [document for document in documents if document["kind"] != "CustomResourceDefinition"]

    assert {document["metadata"]["name"].removeprefix("tokenherd-") for document in rest} == names
