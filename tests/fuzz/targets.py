"""The parsers, each with what the product does next with its result. None needs a server."""

import io
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import msgspec

from tests.fuzz import samples
from tests.fuzz.runner import SECRET, Target
from tokenherd import preflight
from tokenherd.cli.check.input import token_in_file
from tokenherd.cli.options import Format
from tokenherd.cli.preflight.builtin import load_builtin
from tokenherd.cli.usage.files import Logs
from tokenherd.cli.usage.table import print_report
from tokenherd.cli.usage.workers import tallying
from tokenherd.inventory.findings import Findings, Location
from tokenherd.kube.auth.kubeconfig import load_config
from tokenherd.kube.clusters.registration import Registration
from tokenherd.model.permissions import Kinds, Subject
from tokenherd.model.text.yaml import InvalidInput, to_yaml
from tokenherd.preflight.input.manifests import read_manifests
from tokenherd.preflight.rbac.objects import Rbac
from tokenherd.preflight.report.fix import fix
from tokenherd.preflight.report.table import table
from tokenherd.usage.reading.log import read_log
from tokenherd.usage.reading.records import Records
from tokenherd.usage.report import report_of
from tokenherd.usage.stream.batch import batch_of
from tokenherd.usage.tally import Selection

_BUILTIN = load_builtin()
_KINDS, _RBAC = Kinds(_BUILTIN.kinds), Rbac.of(_BUILTIN.rbac)
_INSTALLER = Subject.of_account("ci", "installer", ())


def scan(content):
    findings = Findings()
    found = findings.search(Location("Secret", "ci", "a", "", adoptable=True), [("key", content)])
    return [each.id for each in found], findings.gaps


def check(content):
    token_in_file(content, "input", None)


def kubeconfig_file(content):
    """It makes the object that would run a plug-in, and never asks it for a credential."""
    Path("token").write_text(SECRET)
    Path("ca.crt").write_text(samples.CERTIFICATE)
    Path("config").write_bytes(content)
    return load_config("config")


def kubeconfig_in_secret(content):
    configs = Registration("a Secret", content, own_token=SECRET.encode()).configs()
    assert not any(each.provider for each in configs)
    return configs


def usage(content):
    Path("log").write_bytes(content)
    logs = Logs(["log"])
    with tallying(Selection(namespace="ci", account="deployer"), logs) as tally:
        report = report_of(tally, logs.skipped, logs.warnings)
    with io.TextIOWrapper(io.BytesIO(), "utf-8") as screen, redirect_stdout(screen), redirect_stderr(screen):
        print_report(report, tally, Format.TABLE)
        print_report(report, tally, Format.JSON)
    return report.warnings


def log_in_small_pieces(content):
    size = max(200, len(content) // 50)
    pieces = (content[at : at + size] for at in range(0, len(content), size))
    times = Counter(each.at.microsecond for events in read_log(pieces, Records()) for each in events)
    # Each event of the samples has each of these fractions once, so this finds one that was read twice.
    assert all(times[fraction] <= content.count(b"%d" % fraction) for fraction in (123456, 654321))


def collector(content):
    records = Records()
    if records.try_add_event_list(bytearray(content)) and records.events:
        msgspec.json.encode(batch_of(records.events))


def preflight_gate(content):
    verdict = preflight.check({"input": content}, _INSTALLER, "ci", _KINDS, _RBAC)
    return table(verdict, _INSTALLER, 1), to_yaml(*fix(verdict.missing, _INSTALLER, {}))


def manifest_file(content):
    try:
        return [each.warning for each in read_manifests([("in.yaml", content)])]
    except InvalidInput as error:
        assert "in.yaml" in str(error)
        raise


TARGETS = {
    "token-search": Target(samples.HOLDERS, [scan]),
    "check-input": Target(samples.CREDENTIALS, [check]),
    "kubeconfigs": Target(samples.KUBECONFIGS, [kubeconfig_file, kubeconfig_in_secret]),
    "audit-logs": Target(samples.AUDIT_LOGS, [usage, log_in_small_pieces]),
    "audit-posts": Target(samples.AUDIT_POSTS, [collector]),
    "manifests": Target(samples.MANIFESTS, [preflight_gate, manifest_file]),
}
