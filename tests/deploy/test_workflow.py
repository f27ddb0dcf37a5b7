import subprocess

from tests.support.herd import ROOT
from tokenherd.sandbox.tools import ensure_test_tools


def test_actionlint_accepts_the_workflow():
    command = [ensure_test_tools() / "actionlint", ROOT / ".github/workflows/ci.yaml"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
