"""`tokenherd usage` and `trim` with files alone: several workers, and what they print and refuse."""

import gzip
import json
import os
import pty
import subprocess
import sys

import pytest

from tests.support.audit_logs import FORMS, GKE_FORMS, busy_cluster, event, lines, received
from tests.support.herd import TOKENHERD, clean_environment, tokenherd

# The command, with small shares for this many workers.
WITH_WORKERS = """
import sys
from tokenherd.cli import main
from tokenherd.cli.usage import workers
cores, shares = int(sys.argv.pop(1)), workers._shares
workers.BYTES_A_WORKER = 10_000
workers._shares = lambda logs, _: print(len(found := shares(logs, cores)), file=sys.stderr) or found
main()
"""


def test_workers_give_the_same_report_as_one_process(tmp_path):
    events = list(busy_cluster(400, tokens=12))
    log = lines([*map(received, events), *events[:300]]) + "damaged\n" + lines(events[200:]) + '{"kind":"Ev'
    (tmp_path / "audit.log").write_text(log)
    (tmp_path / "old.gz").write_bytes(gzip.compress(lines(events[:99]).encode()))
    (tmp_path / "list.json").write_text(FORMS["an indented EventList"](events[350:]))

    def run(cores, *more):
        arguments = ("usage", "-o", "json", "--service-account", "team-1/app-1", "-f", tmp_path, *more)
        return subprocess.run(
            [sys.executable, "-c", WITH_WORKERS, cores, *arguments], capture_output=True, text=True
        )

    one, several = run("1"), run("3")

    assert (one.stderr[0], several.stderr[0], several.stdout) == ("0", "3", one.stdout)
    report = json.loads(several.stdout)
    assert report["accounts"][0]["requests"] == sum(
        each["user"]["username"].endswith(":app-1") for each in events
    )
    assert report["skipped"] == 2 and "after 700 events" in report["warnings"][0]
    (tmp_path / "notes").write_text("hello\n")
    assert "notes is not an audit log" in run("3", tmp_path / "notes").stderr


def test_a_terminal_gets_progress_and_none_of_a_clients_escapes(tmp_path):
    (tmp_path / "log").write_text(lines([event(agent="\x1b]0;owned\x07[red]")]))
    ours, theirs = pty.openpty()
    command = [*TOKENHERD, "usage", "-f", tmp_path / "log", "--token-id", "t1"]

    subprocess.run(
        command, stdout=theirs, stderr=theirs, env=clean_environment() | {"TERM": "xterm", "COLUMNS": "200"}
    )

    os.close(theirs)
    shown = b""
    while b"covers" not in shown:
        shown += os.read(ours, 65536)
    os.close(ours)
    assert b"Reading" in shown and b"owned\\x07[red]" in shown and b"\x1b]0;" not in shown


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("usage", "-f", "-", "--publish", "--token-id", "t1"), "publishes all of a log"),
        (("usage", "-f", "-", "--token-id", "eyJhbGciOi.secret.secret"), "not the token"),
        (("trim", "-f", "-", "--service-account", "deployer"), "NAMESPACE/NAME"),
    ],
)
def test_bad_arguments_get_one_line(arguments, cause):
    done = tokenherd(*arguments)

    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr and "secret" not in done.stderr


@pytest.mark.parametrize(
    ("form", "warning"), [("EKS Insights", "requests for events"), ("GKE as YAML", "Data Access")]
)
def test_trim_warns_of_what_a_cloud_does_not_log(form, warning, tmp_path):
    log = (FORMS | GKE_FORMS)[form]([event(verb="delete")])

    done = tokenherd(
        "trim", "--service-account", "ci/deployer", "-f", "-", stdin=log, KUBECONFIG=tmp_path / "none"
    )

    assert done.stdout.startswith("apiVersion:") and warning in done.stderr


def test_it_starts_without_what_is_slow_to_import(tmp_path):
    (tmp_path / "log").write_text(lines([event()]))

    done = tokenherd("usage", "-f", tmp_path / "log", "-o", "json", PYTHONPROFILEIMPORTTIME="1")

    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "tokenherd.usage.report" in imported
    assert not imported & {"yaml", "nats", "aiohttp", "tokenherd.model.api.managedtoken"}
