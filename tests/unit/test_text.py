"""Names, subjects, durations and YAML: text stays text, and distinct things stay distinct."""

import re
import uuid
from urllib.parse import unquote

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tokenherd.model.events.subjects import escape, of_ref
from tokenherd.model.kinds import can_exist
from tokenherd.model.refs import Ref
from tokenherd.model.text.names import fit, uuid_of
from tokenherd.model.text.times import parse_duration, rfc3339
from tokenherd.model.text.yaml import to_yaml

DNS_NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
long_names = st.lists(st.sampled_from(["a", "b-c", "d.e"]), min_size=253, max_size=253).map(
    lambda parts: "".join(parts)[:252] + "z"
)


@pytest.mark.parametrize(
    ("text", "escaped"),
    [
        ("app-1", "app-1"),
        ("", "_"),
        ("_", "%5F"),
        ("a.b", "a%2Eb"),
        ("* >", "%2A%20%3E"),
        ("Aé", "%41%C3%A9"),
    ],
)
def test_escaping(text, escaped):
    assert escape(text) == escaped


@given(st.text(min_size=1))
def test_an_escaped_name_is_one_plain_token_that_reads_back(text):
    assert re.fullmatch(r"([a-z0-9-]|%[0-9A-F]{2})+", escape(text))
    assert unquote(escape(text)) == text


def test_an_endless_rbac_name_still_fits_a_protocol_line():
    first, second = (of_ref(Ref("local", "Role", "ci", ":" * 5000 + end)) for end in "ab")
    assert first != second and len(first) < 1000


@given(long_names)
def test_a_shortened_name_is_valid_and_keeps_its_neighbours_apart(name):
    shortened = fit(name, "-token")
    assert len(shortened) <= 253 and DNS_NAME.fullmatch(shortened) and shortened.endswith("-token")
    assert shortened != fit(name[:-1] + "y", "-token")


@pytest.mark.parametrize(
    ("text", "seconds"), [("0", 0), ("90s", 90), ("1h30m", 5400), ("1.5h", 5400), (".1m", 6), ("500ms", 0.5)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "10", "1d", "-1h", "1h ", "h", "1h\n", "\N{FULLWIDTH DIGIT ONE}h"])
def test_what_is_no_duration(text):
    with pytest.raises(ValueError, match="is not a duration"):
        parse_duration(text)


@given(st.text())
def test_yaml_keeps_any_text(text):
    assert yaml.safe_load(to_yaml({"key": text})) == {"key": text}


@pytest.mark.parametrize(
    ("parts", "possible"),
    [
        (("local", "Role", "ci", "system:a b*"), True),
        (("local", "Namespace", "", "ci"), True),
        (("local", "Role", "", "a"), False),
        (("local", "Namespace", "ci", "a"), False),
        (("local", "Secret", "ci", ".."), False),
        (("local", "Secret", "ci", "a/token"), False),
        (("local", "Secret", "../ci", "a"), False),
        (("local", "Pod", "ci", "a"), False),
    ],
)
def test_only_a_possible_address_becomes_a_url(parts, possible):
    assert can_exist(Ref(*parts)) is possible


@given(st.text())
def test_an_event_id_is_a_version_5_uuid(name):
    assert uuid_of(name) == str(uuid.uuid5(uuid.NAMESPACE_URL, name))


@pytest.mark.parametrize(
    ("instant", "timespec", "text"),
    [
        (59.75, "seconds", "1970-01-01T00:00:59Z"),
        (60, "milliseconds", "1970-01-01T00:01:00.000Z"),
        (60.0625, "milliseconds", "1970-01-01T00:01:00.062Z"),
        (60.0625, "microseconds", "1970-01-01T00:01:00.062500Z"),
        (59.9999999, "microseconds", "1970-01-01T00:00:59.999999Z"),
    ],
)
def test_an_instant_is_cut_and_never_rounded_up(instant, timespec, text):
    assert rfc3339(instant, timespec) == text
