import io
import json
import os
import sys
from dataclasses import dataclass

import pytest

from tests.support.herd import Herd, clean_environment
from tokenherd.cli import main


@pytest.fixture(scope="module")
def herd(kube):
    with Herd(kube) as running:
        running.start("watcher", "reconciler")
        yield running


@pytest.fixture
def environment(herd, tmp_path):
    """For a command, or a consumer."""
    ours = {"KUBECONFIG": str(herd.kube.sandbox.kubeconfig), "NATS_URL": herd.nats.url, "HOME": str(tmp_path)}
    return clean_environment() | ours


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def events(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def tokenherd(environment, monkeypatch, capsys):
    """Runs the command in this process, which saves the imports. A setting of None is taken out."""

    def run(*arguments, stdin="", **settings):
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", {k: str(v) for k, v in (environment | settings).items() if v})
            patch.setattr(sys, "argv", ["tokenherd", *map(str, arguments)])
            content = stdin if isinstance(stdin, bytes) else stdin.encode()
            patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
            with pytest.raises(SystemExit) as ended:
                main()
        result = Result(ended.value.code or 0, *capsys.readouterr())
        assert "unexpected" not in result.err
        assert result.status != 2 or len(result.err.splitlines()) == 1
        return result

    return run
