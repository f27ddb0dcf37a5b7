"""The one reader of YAML and JSON, and its limits."""

import pytest

from tokenherd.model.text.yaml import InvalidInput, Reader, from_yaml

SCALARS = {
    **dict.fromkeys(["y", "Yes", "ON", "!!bool 'true'"], True),
    **dict.fromkeys(["n", "NO", "off"], False),
    **dict.fromkeys(["", "~", "Null"], None),
    **dict.fromkeys(["8", "010", "0o10", "0x8", "0b1_000", "+8", "08", "8.0", ".8e1", "!!int '8'"], 8),
    **{text: text for text in ["yEs", "=", "1:30", "2001-01-01", "2001-13-45", "1e999", "0x", "1.2.3", "-x"]},
    "!!str no": "no",
    "!Ref 8": "8",
    "!!binary |\n  aGVs\n  bG8=": "hello",
    r'"it\'s \\' + "'\"": "it's \\'",
    r"'C:\'": "C:\\",
    "{on: a, 0x10: b, 1.5: c}": {"true": "a", "16": "b", "1.5": "c"},
    "{a: 1, <<: [{a: 2, b: 2}, {b: 3, c: 3}], c: 4, '<<': 5}": {"a": 2, "b": 2, "c": 4, "<<": 5},
}


@pytest.mark.parametrize("text", SCALARS)
def test_a_value_is_what_go_reads(text):
    value = from_yaml(f"key: {text}".encode(), "file")["key"]
    assert (value, type(value)) == (SCALARS[text], type(SCALARS[text]))


@pytest.mark.parametrize(
    "text",
    [
        "%YAML 1.1\n# comment\n---\na: 1\n--- # comment\nb: 2",
        'a: 1\n...\n"ignored\n---\nb: 2',
        '{"a": 1}{"b": 2}',
        '{"a": 1}\n---\n{"b": 2,}',
        "--- {a: 1}\r--- {b: 2}",
    ],
)
def test_documents_are_parted_as_kubectl_parts_them(text):
    assert [each.content for each in Reader().documents(text.encode(), "file")] == [{"a": 1}, {"b": 2}]


@pytest.mark.parametrize("content", [b"[a, b, c]", b'["a", "b,[{", 3]', b"- &x [a]\n- *x"])
def test_the_limit_on_values_holds_for_all_files_together(content):
    reader = Reader(max_values=10)
    assert list(reader.documents(content, "first")) and list(reader.documents(content, "second"))
    with pytest.raises(InvalidInput, match=r"third: .* more than 10 values"):
        list(reader.documents(content, "third"))


def test_aliases_of_a_long_text_count_as_its_size():
    with pytest.raises(InvalidInput, match="aliases expand the input to more than 16 MiB"):
        from_yaml(b"- &x " + b"x" * 2**20 + b"\n- *x" * 16, "file")


@pytest.mark.parametrize(
    "text", ["*secret", "!!int secret", "!!binary secret!", '"secret', "[secret", "!secret! a"]
)
def test_an_error_does_not_quote_the_input(text):
    with pytest.raises(InvalidInput, match="file: document 1, line") as raised:
        from_yaml(f"token: {text}".encode(), "file")
    assert "secret" not in str(raised.value)
