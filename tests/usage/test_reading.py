"""The log reader: each form of a log, and what damage to one costs."""

import gzip
import json
import random
import sys

import pytest

from tests.support.audit_logs import FORMS, GKE_FORMS, busy_cluster, compact, event, gke_entry, lines
from tests.support.herd import shared_file
from tokenherd.cli.usage.files import Logs
from tokenherd.model.errors import TokenherdError
from tokenherd.model.permissions import Permission
from tokenherd.usage.reading import log
from tokenherd.usage.reading.log import read_log
from tokenherd.usage.reading.records import Records
from tokenherd.usage.uses import use_of

EVENTS = [
    event(0),
    event(1, verb="create", ref={"resource": "pods", "namespace": "a", "name": "p", "subresource": "exec"}),
    event(2, "t2", verb="list", ref={"resource": "nodes"}, code=403, agent='"é" {\n}\\ 😀'),
    event(3, ref={"resource": "namespaces", "namespace": "a", "name": "a"}),
    event(
        4, ref={"apiGroup": "rbac.authorization.k8s.io", "resource": "roles", "namespace": "a", "name": "r"}
    ),
]


@pytest.fixture(autouse=True)
def _recursion_limit_as_it_was():
    limit = sys.getrecursionlimit()
    yield
    sys.setrecursionlimit(limit)


def read(content, piece=log.PIECE):
    data, records = content.encode() if isinstance(content, str) else content, Records()
    head = 4096 if not data.lstrip().startswith((b"{", b"[")) else piece  # The first piece tells the form.
    pieces = [data[:head], *(data[at : at + piece] for at in range(head, len(data), piece))]
    return [each for events in read_log(pieces, records) for each in events], records


def facts(events):
    return [(each.id, each.at, each.user.username, each.agent, each.code, each.request) for each in events]


def ids_in(logs):
    return [each.id for events in logs for each in events]


EXPECTED = facts(read(lines(EVENTS))[0])
IDS = [each["auditID"] for each in EVENTS]


def test_an_event_says_who_did_what():
    found = read(lines(EVENTS))[0][1]

    assert found.request == Permission("a", "", "pods/exec", "p", "create")
    assert str(use_of(found).credential) == "token t1 of ci/deployer"


@pytest.mark.parametrize("long_line", [log.LONG_LINE, 100])
@pytest.mark.parametrize("form", FORMS | GKE_FORMS)
def test_each_form_gives_the_same_events_wherever_its_pieces_end(form, long_line, monkeypatch):
    monkeypatch.setattr(log, "LONG_LINE", long_line)
    text = (FORMS | GKE_FORMS)[form](EVENTS)

    for piece in (log.PIECE, 1, 97, 1024):
        events, records = read(text, piece)
        assert (facts(events), records.skipped) == (EXPECTED, 0), piece
        assert records.clouds == {form[:3]} & {"EKS", "AKS", "GKE"}
    assert [use_of(each).credential.token_id for each in events][:3] == (
        ["t1", "t1", "t2"] if form in FORMS else ["", "", ""]
    )


@pytest.mark.parametrize("form", FORMS | GKE_FORMS)
def test_a_log_that_is_cut_in_its_last_record_gives_the_others(form):
    text = (FORMS | GKE_FORMS)[form](EVENTS)

    events, records = read(text[: text.rindex(IDS[-1]) + 5])

    assert facts(events) == EXPECTED[:-1]
    assert records.skipped >= 1


@pytest.mark.parametrize("form", FORMS | GKE_FORMS)
def test_a_large_log_is_never_held_whole(form, monkeypatch):
    monkeypatch.setattr(log, "LONG_LINE", 65536)
    data = (FORMS | GKE_FORMS)[form](list(busy_cluster(2400))).encode()
    pieces, records = (data[at : at + 8192] for at in range(0, len(data), 8192)), Records()

    first = next(read_log(pieces, records))

    assert 0 < len(first) < 1000 and records.skipped == 0
    assert len(b"".join(pieces)) > len(data) / 2


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("damage", ["oops", "NaN"])
def test_a_damaged_row_of_a_table_costs_only_itself_and_the_next_table_is_read(indent, damage):
    first, second = (json.loads(FORMS["AKS query API"](each)) for each in (EVENTS[:3], EVENTS[3:]))
    first["tables"][0]["rows"].insert(1, ["DAMAGE", "cell"])
    text = "".join(json.dumps(each, indent=indent, sort_keys=True) for each in (first, second))

    for piece in (log.PIECE, 1, 97, 1024):
        events, records = read(text.replace('"DAMAGE"', damage), piece)
        assert (facts(events), records.skipped) == (EXPECTED, 1), piece


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("after", [lines, FORMS["AKS query API"]])
def test_a_table_that_is_cut_off_costs_nothing_that_follows_it(indent, after):
    text = json.dumps(json.loads(FORMS["AKS query API"](EVENTS[:3])), indent=indent)
    chance, last_id = random.Random(1), text.rindex(IDS[2])
    last_row = text.rindex("[", 0, last_id)
    for cut in (last_row, last_row + 1, *chance.sample(range(last_row, last_id + 99), 25)):
        for piece in (log.PIECE, 97):
            events, records = read(f"{text[:cut]}\n{after(EVENTS[3:])}", piece)
            assert (facts(events), records.skipped) == (EXPECTED[:2] + EXPECTED[3:], 1), (cut, piece)


@pytest.mark.parametrize("indent", [None, 2])
def test_the_statistics_after_a_table_are_no_damage(indent):
    result = json.loads(FORMS["AKS query API"](EVENTS)) | {"statistics": {"query": {"executionTime": 1}}}
    events, records = read(json.dumps(result, indent=indent) + "\n")
    assert (facts(events), records.skipped) == (EXPECTED, 0)


@pytest.mark.parametrize("indent", [None, 2])
def test_each_table_of_a_result_is_read(indent):
    tables = [json.loads(FORMS["AKS query API"](each))["tables"][0] for each in (EVENTS[:3], EVENTS[3:])]

    for piece in (log.PIECE, 1, 97, 1024):
        events, records = read(json.dumps({"tables": tables}, indent=indent) + "\n", piece)
        assert (facts(events), records.skipped) == (EXPECTED, 0), piece


def test_bad_lines_cost_only_themselves():
    chance = random.Random(1)
    for _ in range(300):
        rows, bad = [compact(each) for each in EVENTS], chance.randint(1, 4)
        for _ in range(bad):
            line = compact(event(9, "bad"))
            damaged = (
                line[: chance.randrange(3, len(line))],
                "I0301 00:00:00 a line of another log",
                "\x00" * 50,
                '{"level":"info"}',
                line.replace('"requestReceivedTimestamp":"', '"requestReceivedTimestamp":"soon'),
                line.replace('"user":{', '"user":7,"x":{'),
            )
            rows.insert(chance.randint(0, len(rows)), chance.choice(damaged))

        events, records = read(
            "\n".join(rows) + chance.choice(("", "\n")), chance.choice((64, 999, log.PIECE))
        )

        assert (facts(events), records.skipped) == (EXPECTED, bad), rows


@pytest.mark.parametrize("form", ["lines", "EKS through jq", "AKS table", "GKE sink"])
@pytest.mark.parametrize(
    "time", ["0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "9999-12-31T23:59:59.999999Z"]
)
def test_a_time_that_would_overflow_costs_only_its_record(form, time):
    odd = event(9, requestReceivedTimestamp=time, stageTimestamp=time)

    events, records = read((FORMS | GKE_FORMS)[form]([odd, *EVENTS]))

    assert (facts(events), records.skipped) == (EXPECTED, 1)


def test_an_event_in_the_body_of_a_cut_one_is_not_taken_for_real():
    forged = compact(event(9, requestObject={"items": [event(9, "forged")]}))

    events, records = read(forged[:-3] + "\n" + lines(EVENTS))

    assert (facts(events), records.skipped) == (EXPECTED, 1)


def test_a_request_with_the_deepest_body_is_read_and_a_deeper_line_is_skipped(tmp_path):
    deep = compact(EVENTS[0])[:-1] + ',"requestObject":' + "[" * 1400 + "]" * 1400 + "}\n"
    (tmp_path / "log").write_text(deep + '{"a":' * 20_000 + "\n" + lines(EVENTS[1:]))

    assert ids_in(logs := Logs([str(tmp_path / "log")])) == IDS
    assert logs.skipped == 1


@pytest.mark.parametrize(
    "saved",
    [
        gzip.compress,
        lambda data: gzip.compress(gzip.compress(data)),
        lambda data: gzip.compress(data[:999]) + gzip.compress(data[999:]),
        lambda data: data.decode().encode("utf-8-sig"),
        lambda data: data.decode().encode("utf-16"),
    ],
)
def test_a_file_may_be_gzipped_or_saved_by_windows(saved, tmp_path):
    (tmp_path / "any-name").write_bytes(saved(lines(EVENTS).encode()))

    assert ids_in(logs := Logs([str(tmp_path / "any-name")])) == IDS
    assert logs.warnings == []


def test_a_cut_gzip_file_gives_what_came_before(tmp_path):
    packed = gzip.compress(lines(busy_cluster(200)).encode())
    (tmp_path / "log.gz").write_bytes(packed[: len(packed) // 2])

    assert 70 < len(ids_in(logs := Logs([str(tmp_path / "log.gz")]))) < 130
    assert logs.skipped == 1


def test_a_folder_is_read_whole_but_for_what_is_no_log(tmp_path):
    (tmp_path / "old").mkdir()
    (tmp_path / "old/audit.log.gz").write_bytes(gzip.compress(lines(EVENTS[3:]).encode()))
    (tmp_path / "audit.log").write_text(lines(EVENTS[:3]))
    (tmp_path / "empty.log").touch()
    (tmp_path / "README").write_text("These are the logs.\n")

    assert ids_in(logs := Logs([str(tmp_path)])) == IDS
    assert logs.warnings == [f"Skipped what is not an audit log: {tmp_path}/README."]


@pytest.mark.parametrize(
    "content",
    [
        b"hello\n",
        b"apiVersion: v1\nkind: Pod\n",
        b'{"kind": "Pod", "metadata": {}}',
        b'{"kind": "List", "items": [{"kind": "Event", "message": "Pulled"}]}',
        b"{" * 300_000,
        random.Random(0).randbytes(300_000),
        b"[1, 2]",
        b"",
    ],
    ids=range(8),
)
def test_what_is_no_audit_log_is_refused(content, tmp_path):
    (tmp_path / "file").write_bytes(content)

    with pytest.raises(TokenherdError, match="audit log"):
        list(Logs([str(tmp_path / "file")]))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lines([event(code="200")]), "responseStatus.code"),
        (FORMS["AKS query as CSV"]([event(requestReceivedTimestamp="3/1/2026")]), "RequestReceivedTime must"),
    ],
    ids=["code", "time"],
)
def test_a_log_whose_every_record_has_a_wrong_field_is_refused_by_that_field(content, cause, tmp_path):
    (tmp_path / "file").write_text(content)

    with pytest.raises(TokenherdError, match=cause):
        list(Logs([str(tmp_path / "file")]))


@pytest.mark.parametrize(
    ("method", "name", "expected"),
    [
        ("io.k8s.apps.v1.deployments.list", "apps/v1/deployments", ("", "apps", "deployments", "", "list")),
        ("io.k8s.core.v1.namespaces.list", "core/v1/namespaces", ("", "", "namespaces", "", "list")),
        ("io.k8s.core.v1.namespaces.get", "core/v1/namespaces/a", ("a", "", "namespaces", "a", "get")),
        (
            "io.k8s.core.v1.nodes.status.patch",
            "core/v1/nodes/n/status",
            ("", "", "nodes/status", "n", "patch"),
        ),
        ("io.k8s.get", "metrics", ("", "", "", "", "get", "/metrics")),
    ],
)
def test_a_gke_entry_names_its_request(method, name, expected):
    entry = gke_entry(event())
    entry["protoPayload"] |= {"methodName": method, "resourceName": name}

    assert read(json.dumps(entry))[0][0].request == Permission(*expected)


@pytest.mark.parametrize(
    ("name", "marker"),
    [
        ("eks-filter-log-events.json", "auditID"),
        ("aks-eventhub-records.json", "auditID"),
        ("gke-logentry.yaml", "protoPayload"),
        ("webhook-eventlist-jti.json", "auditID"),
    ],
)
def test_the_public_samples_are_read_whole(name, marker):
    text = shared_file(f"audit-logs/{name}")

    events, records = read(text)

    assert (len(events), records.skipped) == (text.count(marker), 0)
    assert any(map(use_of, events))
