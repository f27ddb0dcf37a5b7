"""A short run of `make fuzz`, and that it can fail."""

import re
import subprocess
import sys

import pytest

from tests.fuzz.mutation import valid
from tests.fuzz.targets import TARGETS
from tests.support.herd import ROOT
from tokenherd.model.errors import TokenherdError


def run(module, *arguments):
    command = [sys.executable, "-m", module, "--seconds=100", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_the_samples_are_valid(target, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "setrecursionlimit", lambda _: None)
    for sample in target.samples:
        target.readers[0](valid(sample))


def test_a_short_run_finds_nothing():
    result = run("tests.fuzz", "--inputs=30")

    assert result.returncode == 0, result.stdout + result.stderr
    assert re.findall(r"(\S+): 30 inputs, [1-9]\d* read", result.stdout) == list(TARGETS)


def test_each_kind_of_fault_is_found_and_the_run_goes_on(tmp_path):
    result = run("tests.fuzz.faulty", "--inputs=2", "--cpu=0.1", f"--save={tmp_path}")

    found = dict(re.findall(r"(\S+): 2 inputs.*\n  (.*?)(?: in \S+ \(\S+\))? \(2 inputs", result.stdout))
    expected = {
        "raises": "KeyError",
        "leaks": "a secret in what quoting says",
        "spins": "the cap on CPU time",
        "dies": "killed by SIGKILL",
        "runs": "RuntimeError",
        "opens-a-socket": "RuntimeError",
        "reads-outside": "PermissionError",
    } | ({"grows": "the cap on memory"} if sys.platform == "linux" else {})
    assert (result.returncode, found) == (1, expected), result.stderr
    assert len(list(tmp_path.iterdir())) == len(expected)


@pytest.mark.parametrize("field", ["data", "stringData"])
def test_check_quotes_no_token_that_has_become_a_key_of_a_secret(field):
    content = f"kind: Secret\napiVersion: v1\n{field}:\n  eyJhbGciOiJSUzI1NiJ9.hunter2: x\n"
    with pytest.raises(TokenherdError, match=r"\(not shown\)") as refusal:
        TARGETS["check-input"].readers[0](content.encode())
    assert "hunter2" not in str(refusal.value)
