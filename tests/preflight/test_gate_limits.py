"""Whatever a tenant puts in the gate's ConfigMap, the result is small and a limit ends the work."""

import json

import msgspec
import pytest

from tests.support.preflight import account, binding, grant, role, rule, selecting, thing
from tokenherd.cli.preflight.builtin import load_builtin
from tokenherd.model.bus.journal import JournalState
from tokenherd.model.permissions import Kinds
from tokenherd.model.refs import Ref
from tokenherd.planning.tokens.preflight_gate import next_check
from tokenherd.preflight.rbac.objects import Rbac
from tokenherd.reconciler.lookups.preflight import evaluate

KINDS, ME = Kinds(load_builtin().kinds), account("ci", "me")
SECRET = "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\n"
ALIASES = SECRET + "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 6))


def words(count, stem="w"):
    return [f"{stem}{number}" for number in range(count)]


def bundle(*objects):
    return {"all.json": "".join(map(json.dumps, objects))}


def result_of(files, rbac=()):
    manifests = {key: text.encode() for key, text in files.items()}
    return evaluate(manifests, Ref("local", "ServiceAccount", "ci", "me"), KINDS, Rbac.of(rbac))


WIDE = rule(" ".join(words(300)), " ".join(words(300)))
# The ConfigMap's keys, the RBAC that the tenant has stored, and the limit that ends it.
PAST_A_LIMIT = {
    "aliases in each key": (dict.fromkeys(words(1500), ALIASES), [], "more than 200,000 values"),
    "aliases of long text": (
        dict.fromkeys(words(9), f"{SECRET}a: &a {'x' * 10**5}\nb: [{'*a,' * 9}]"),
        [],
        "aliases expand the input to more than 4 MiB",
    ),
    "small JSON values": ({"a": "[" + "{}," * 300_000 + "{}]"}, [], "more than 200,000 values"),
    "nested JSON": ({"a": '{"a":' * 50_000}, [], "more than 256 levels"),
    "nested anchors": ({"a": "&a {a: " * 255 + "[[["}, [], "more than 256 levels"),
    "objects": (dict.fromkeys(words(5001), SECRET), [], "more than 5,000 objects"),
    "empty documents": ({"a": "---\n" * 250_000}, [], "more than 5,000 objects and empty documents"),
    "rules in each key": (
        dict.fromkeys("ab", json.dumps(role("r", WIDE))),
        [],
        "more than 100,000 permissions",
    ),
    "a long word": (bundle(role("r", rule("get", "x" * 10**5))), [], "a word of over 1,024 characters"),
    "a long rule that grants nothing": (
        bundle(role("r", rule("", " ".join(words(9000)))), *(binding(name, "r", ME) for name in words(900))),
        [],
        "more than 100,000 permissions",
    ),
    "roles that all select each other": (
        bundle(
            *(each for name in words(1200) for each in (role(name, **selecting({})), binding(name, name)))
        ),
        [],
        "more than 1,000,000 comparisons",
    ),
    "stored rules that never match": (
        bundle(role("r", WIDE, namespace="ci")),
        grant("stored", ME, *[rule("get", "*")] * 9000, namespace="ci"),
        "more than 1,000,000 comparisons",
    ),
    "a long kind": (bundle(thing("K" * 10**6, "a")), [], "its kind is not one word"),
    "a long version": (
        bundle(thing("K", "a", api_version="v" * 10**6)),
        [],
        "its apiVersion is not one word",
    ),
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_a_limit_holds_for_the_whole_config_map(case):
    files, rbac, limit = PAST_A_LIMIT[case]
    fault = result_of(files, rbac).fault
    assert limit in fault and len(fault) <= 1000


WITHIN_LIMITS = {
    "many objects": (bundle(*(thing("Secret", name) for name in words(5000))), 20_001),
    "many permissions": (bundle(role("r", WIDE)), 90_005),
    "a long name": (bundle(thing("Secret", "x" * 10**6)), 5),
}


@pytest.mark.parametrize("case", WITHIN_LIMITS)
def test_all_that_is_missing_is_counted_and_little_is_listed(case):
    files, missing = WITHIN_LIMITS[case]
    result = result_of(files)
    assert (result.passed, len(result.missing) + result.unlisted) == (False, missing)
    assert len(msgspec.json.encode(result)) < 101_000


@pytest.mark.parametrize(("failed_for", "interval"), [(0, 10), (299, 10), (300, 30), (600, 60), (10**6, 120)])
def test_failing_owners_back_off_and_are_due_together(failed_for, interval):
    due = {
        next_check(JournalState(failing_since=now - failed_for), now) for now in (12_000_000, 12_000_009.5)
    }
    assert due == {12_000_000 + interval}


def test_a_passing_owner_is_due_in_a_day():
    assert next_check(JournalState(), 5) == 5 + 86400
