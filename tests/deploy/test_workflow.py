import subprocess

from tests.support.herd import ROOT
from tokenherd.sandbox.tools import ensure_test_tools


def test_actionlint_accepts_the_workflows():
    command = [ensure_test_tools() / "actionlint", *(ROOT / ".github/workflows").iterdir()]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
