"""Files and folders, read by preflight and by the real kubectl."""

import json
import os
import subprocess

import pytest

from tests.support.preflight import thing
from tokenherd.cli.preflight.files import manifests_at
from tokenherd.model.text.yaml import Reader

HEAD = "apiVersion: v1\nkind: Secret\n"
A, B = (f"{HEAD}metadata:\n  name: {name}\n" for name in "ab")
JSON_A, JSON_B = (json.dumps(thing("Secret", name)) for name in "ab")

SCALARS = r"""
    y Y n N yes yEs NO on oN Off true tRUE ~ null nULL = << 007 08 0o17 0O7 0x1F 0X_f -0b11 +1 -0
    1_000 _1 1__ 0x 1E+2 1.50 1. .5 -.5 +.5e1 ._5 . 1.2.3 1e 1e999 9223372036854775807 1:30 1:30.5 2001-01-01
    2001-1-1T1:1:1Z 2001-13-45 1e3 'no' "no" "it\'s" "a\\'b" 'C:\' a\'b "\x41\u00e9\_" 'it''s' a#b a:b
""".split()  # noqa: SIM905
SCALARS += [
    "!!str 1",
    "! 1",
    "!Ref on",
    "!!int '3'",
    "!!float 3",
    "!!bool 'on'",
    "!!null ''",
    "!!binary aGk=",
]
SCALARS += [
    "!!binary /w==",
    "!!timestamp 2001-01-01",
    "!!set {a, b}",
    "!!omap [a: 1]",
    "|+\n    a\n",
    ">-\n    a\n    b",
]

FORMS = {
    "scalars": A + "x:\n" + "".join(f"  k{number}: {text}\n" for number, text in enumerate(SCALARS)),
    "keys that are not text": A + "x: {on: a, N: b, 0x10: c, 1.5: d, 2.0: e, 2001-01-01: f}",
    "merges": A + "x: [&a {k: a}, &b {k: b}, {k: c, <<: *a}, {<<: *a, k: c}, {<<: [*a, *b]}, {'<<': *a}]",
    "colons in brackets": A + """x: [system:, {a:, b: c:}, 'd:]', {"e":}, .5_0]""",
    "an anchor given twice": A + "x: [&a 1, *a, &a 2, *a]",
    "duplicate keys": A + "x: {a: {b: 1}, a: {c: 2}}\n" + B,
    "separators": f"---\n---\n# comment\n--- # comment\n{A}---   \nnull\n---\n{B}---",
    "text after the end": f'{A}...\n{B}"\n---\n{B}',
    "an indented document": f"  {A}".replace("\n", "\n  ") + "\nleft: out",
    "a tagged document": f"!thing\n{A}",
    "CRLF": f"{A}x: |\n  a\n  b\n---\n{B}".replace("\n", "\r\n"),
    "BOM": f"\ufeff{A}---\n\ufeff{B}",
    "UTF-16": f"{A}x: é\n---\n{B}".encode("utf-16"),
    "big-endian UTF-16 JSON": f"\ufeff{JSON_A}".encode("utf-16-be"),
    "Latin-1": f"{A}x: é # é".encode("latin-1"),
    "JSON in a row": f"\n\t{JSON_A}{JSON_B}\n",
    "JSON, then YAML": f"{JSON_A}\n---\n{B}",
    "YAML, then JSON": f"{A}---\n{JSON_B}",
    "JSON with a comment and a last comma": JSON_A[:-1] + ", # comment\n}",
    "JSON escapes": JSON_A[:-1] + r', "x": ["\ud83d\udc04", "\ud800", "\/", 1e3], "y": 1, "y": 2}',
    "flow style": "{apiVersion: v1, kind: Secret, metadata: {name: a}}",
}
LISTS = {
    "List": f"apiVersion: v1\nkind: List\nitems: [{JSON_A}, {JSON_B}]",
    "typed": f"apiVersion: v1\nkind: ConfigMapList\nitems: [{{metadata: {{name: c}}}}, {JSON_A}]",
    "any kind with items": f"{HEAD}metadata: {{name: outer}}\nitems: [{{metadata: {{name: inner}}}}]",
    "empty": f"apiVersion: v1\nkind: List\nitems: null\n---\n{A}",
}


@pytest.fixture(scope="module")
def kubectl_reads(tools):
    def read(*arguments):
        command = [tools.bin / "kubectl", "label", "--local", "-ojson", "absent-", *arguments]
        done = subprocess.run(command, env={"KUBECONFIG": os.devnull}, capture_output=True, check=False)
        assert done.returncode == 0, done.stderr
        objects, rest = [], done.stdout.decode()
        while rest := rest.strip():
            each, end = json.JSONDecoder().raw_decode(rest)
            each["metadata"].pop("labels", None)
            objects.append(each)
            rest = rest[end:]
        return objects

    return read


@pytest.mark.parametrize("form", FORMS)
def test_every_value_is_the_same(kubectl_reads, tmp_path, form):
    content = FORMS[form] if isinstance(FORMS[form], bytes) else FORMS[form].encode()
    (tmp_path / "file").write_bytes(content)
    ours = [each.content for each in Reader().documents(content, "file") if each.content]
    assert ours == kubectl_reads("-f", tmp_path / "file")


def named(objects):
    return [(each["kind"], each["metadata"]["name"]) for each in objects]


def found_at(path, recursive=None):
    return [(each.kind, each.metadata.name) for each in manifests_at([str(path)], recursive)]


@pytest.mark.parametrize("form", LISTS)
def test_a_list_gives_the_same_objects(kubectl_reads, tmp_path, form):
    (tmp_path / "file").write_text(LISTS[form])
    assert found_at(tmp_path / "file") == named(kubectl_reads("-f", tmp_path / "file"))


@pytest.fixture
def folder(tmp_path):
    files = "a.yaml b.yml c.json .hidden.yaml loud.YAML notes.txt sub/d.yaml .git/e.yaml"
    files += " f.yaml/g.yaml ../out/h.yaml"
    for path in (tmp_path / "top" / name for name in files.split()):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{HEAD}metadata: {{name: {path.stem.strip('.')}-x}}")
    (tmp_path / "top/empty.yaml").touch()
    (tmp_path / "top/link.yaml").symlink_to(tmp_path / "out/h.yaml")
    (tmp_path / "top/loop").symlink_to(tmp_path)
    return tmp_path / "top"


@pytest.mark.parametrize("recursive", [True, False])
@pytest.mark.parametrize("path", ["{0}", "{0}/[a-c].y*", "{0}/notes.txt,{0}/sub"])
def test_a_path_gives_the_same_files(kubectl_reads, folder, path, recursive):
    path = path.format(folder)
    assert found_at(path, recursive) == named(kubectl_reads("-f", path, f"--recursive={recursive}"))


def test_with_neither_flag_a_folder_gives_all_that_may_be_installed(folder, capsys):
    for name in ("chart/Chart.yaml", "overlay/kustomization.yaml"):
        (folder / name).parent.mkdir()
        (folder / name).write_text("name: no manifest")
    assert {name.removesuffix("-x") for _, name in found_at(folder)} == {*"abcdgh", "hidden", "loud"}
    assert capsys.readouterr().err.count("warning: skipped") == 2
