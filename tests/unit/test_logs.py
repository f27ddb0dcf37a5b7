"""Where the logs go."""

import io
import json
import logging
from contextlib import redirect_stderr

import structlog

from tokenherd.telemetry.logs import set_up_logs


def test_logs_follow_standard_error_when_the_first_one_is_closed(capsys, monkeypatch):
    """As after a command that a test ran in its own process."""
    monkeypatch.setattr(logging.root, "handlers", [])
    log = structlog.get_logger()
    with io.StringIO() as first, redirect_stderr(first):
        set_up_logs("warning")
        log.warning("early")

    log.warning("ours")
    logging.getLogger("library").warning("theirs")

    assert [json.loads(line)["event"] for line in capsys.readouterr().err.splitlines()] == ["ours", "theirs"]
