"""`tokenherd doctor` checks the rights that the chart gives. Running this module copies them again."""

import json
from collections import defaultdict

from tests.support.chart import pick, render
from tokenherd.cli.doctor.rights import SERVICES, TABLE
from tokenherd.sources import SOURCES


def rights_in_the_chart():
    needed_by = defaultdict(list)
    for source in SOURCES:
        manifests = render(only="rbac.yaml", sources=[source])
        for service in SERVICES:
            for rule in pick(manifests, "ClusterRole", service)["rules"]:
                needed_by[service, json.dumps(rule)].append(source)
    return "".join(
        json.dumps({"service": service, "sources": sources, "rule": json.loads(rule)}) + "\n"
        for (service, rule), sources in sorted(needed_by.items())
    )


def test_doctor_checks_just_the_rights_that_the_chart_gives():
    assert TABLE.read_text() == rights_in_the_chart(), "run make rights"


if __name__ == "__main__":
    TABLE.write_text(rights_in_the_chart())
