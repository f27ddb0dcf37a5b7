"""Manifests as people have them."""

import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.preflight import RBAC, thing
from tokenherd.model.text.yaml import InvalidInput, from_yaml, to_yaml
from tokenherd.preflight.input.manifests import read_manifests
from tokenherd.preflight.limits import COMMAND

A, B = thing("Secret", "a"), thing("Secret", "b")
ONE = "apiVersion: v1\nkind: Secret\nmetadata:\n  name: a\n"
BOTH = yaml.safe_dump_all([A, B])
ROLE = f"apiVersion: {RBAC}\nkind: Role\nmetadata: {{name: a}}\n"

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def read(content):
    return read_manifests([("in.yaml", content.encode() if isinstance(content, str) else content)])


FORMS = {
    "documents": BOTH,
    "empty documents and comments": f"---\n# Source: x\n---\n{BOTH}...\n---\nnull\n---\n{{}}\n---\n",
    "CRLF": BOTH.replace("\n", "\r\n"),
    "BOM": BOTH.encode("utf-8-sig"),
    "joined files with BOMs": b"---\n".join(yaml.safe_dump(each).encode("utf-8-sig") for each in (A, B)),
    "a Latin-1 comment": f"# caf\xe9 au lait\n{BOTH}".encode("latin-1"),
    "UTF-16": BOTH.encode("utf-16"),
    "big-endian UTF-16": f"\ufeff{BOTH}".encode("utf-16-be"),
    "List": yaml.safe_dump(
        {"apiVersion": "v1", "kind": "List", "items": [A, {"kind": "List", "items": [B]}]}
    ),
    "typed list": json.dumps(
        {"apiVersion": "v1", "kind": "SecretList", "items": [{"metadata": {"name": name}} for name in "ab"]}
    ),
    "JSON array": json.dumps([A, B]).encode("utf-16"),
    "JSON values with tabs and an emoji": json.dumps(A | {"x": "\N{COW}"}, indent="\t") + json.dumps(B),
    "JSON between separators": f"{json.dumps(A)}\n---\n{json.dumps(B)}",
    "flow style": "{apiVersion: v1, kind: Secret, metadata: {name: a}}\n---\n" + json.dumps(B),
    "merge": f"kind: List\nitems:\n- &a {json.dumps(A)}\n- {{<<: *a, metadata: {{name: b}}}}",
    "merge at the top": f"{ONE}---\n<<: {json.dumps(A)}\nmetadata: {{name: b}}",
    "odd values": BOTH + "data: {a: =, on: on, c: 2001-13-45, d: !!binary eA==, e: !Ref y, a: again, f: <<}",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_objects(form):
    objects = [(each.api_version, each.kind, each.metadata.name) for each in read(FORMS[form])]
    assert objects == [("v1", "Secret", "a"), ("v1", "Secret", "b")]


def test_a_forgotten_separator_is_a_warning():
    (only,) = read(ONE + ONE.replace("name: a", "name: b"))
    assert only.metadata.name == "b"
    assert "line 7: metadata is given twice and only the last counts; is a --- missing" in only.warning


def test_a_kind_that_only_ends_in_list_is_an_object():
    assert read(ONE.replace("Secret", "AllowList"))[0].kind == "AllowList"


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 30))
TOWER = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 300))
FAULTS = {
    "": "there is no Kubernetes object in in.yaml",
    "# nothing\n---\nkind: List\nitems: []": "there is no Kubernetes object in in.yaml",
    f"{ONE}---\na: b\n\tc: d": "in.yaml: document 2, line 7: invalid YAML",
    f"{ONE}---\nreplicas: 3": "document 2, line 6: it has no kind",
    ONE.replace("Secret", "Secret\n  hunter2"): "line 1: its kind is not one word",
    ONE.replace("v1", "v1\n  hunter2"): "line 1: its apiVersion is not one word",
    ONE.replace("Secret", "{token: hunter2}"): "invalid object: Expected `str`, got `object` - at `kind`",
    f"{ONE}---\nhello": "document 2, line 6: it is plain text",
    f"{ONE}---\nb: \x01": "document 2, line 6: invalid YAML: control characters",
    ONE.replace("name: a", "name: on"): "got `bool` - at `metadata.name`; kubectl refuses that too",
    ONE.replace("name: a", "labels: {}"): "line 1: this Secret has no metadata.name",
    ONE.replace("name: a", "name: {{ .Values.name }}"): "line 4: a key is not text; if this is a template",
    f"kind: List\nitems:\n- {json.dumps(A)}\n- kind: Secret": "item 2, line 4: it has no apiVersion",
    f"{json.dumps(A)}\n{{\n\n,}}": "document 2, line 4: invalid YAML",
    ROLE + "rules: [{verbs: get}]": "invalid Role: Expected `array`, got `str` - at `rules[0].verbs`",
    ROLE.replace("Role", "RoleBinding"): "missing required field `roleRef`",
    "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization": "render a kustomization first",
    "a: &a [*a]": "an alias has no finished anchor",
    "a: {<<: b}": "<< takes a mapping",
    BOMB: "more than 5,000,000 values, with any aliases expanded",
    TOWER: "line 256: it is nested more than 256 levels deep",
    "a: " + "[" * 10**6: "nested more than 256 levels deep",
    '{"a":' * 10**6: "nested more than 256 levels deep",
}


@pytest.mark.parametrize("content", FAULTS, ids=FAULTS.values())
def test_a_fault_says_where_and_what(content):
    with pytest.raises(InvalidInput) as raised:
        read(content)
    assert FAULTS[content] in str(raised.value)


@pytest.mark.parametrize("start", [f"{ONE}x: %s", json.dumps(A)[:-1] + ', "x": %s}'], ids=["YAML", "JSON"])
def test_the_limit_on_nesting_is_exact(start):
    assert read(start % ("[" * 255 + "]" * 255))
    with pytest.raises(InvalidInput, match="256 levels"):
        read(start % ("[" * 256 + "]" * 256))


def test_the_limit_on_size_counts_all_files():
    with pytest.raises(InvalidInput, match="second: the input is larger than the limit of 128 MiB"):
        read_manifests([("first", ONE.encode()), ("second", bytes(COMMAND.size))])


@quick
@given(
    st.recursive(
        st.none() | st.text(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
        max_leaves=12,
    )
)
def test_what_pyyaml_writes_is_read_back(value):
    twice = [value, value]  # The second becomes an alias.
    assert from_yaml(yaml.safe_dump(twice, default_style='"').encode(), "file") == twice
    assert from_yaml(to_yaml(twice).encode(), "file") == twice
