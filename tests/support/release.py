"""The first release, from git."""

import subprocess

from tests.support.herd import ROOT

RELEASE = "014f2c9"
RELEASED_NATS = "2.10"  # In its chart.


def unpack_release(folder):
    parts = "services", "deploy/chart", "tests/chaos/service.py"
    packed = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE, *parts])
    folder.mkdir(exist_ok=True)
    subprocess.run(["tar", "-xf", "-", "-C", folder], input=packed, check=True)
    return folder
