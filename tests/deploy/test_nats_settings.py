"""Mistakes in NATS's settings get one line, which never quotes a password."""

import os
import subprocess

import pytest

from tests.support.chart import CHART
from tokenherd.bus.auth import connect_options
from tokenherd.bus.connection import servers_in
from tokenherd.model.errors import TokenherdError


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"NATS_PASSWORD": "hunter2"}, "NATS_USER and NATS_PASSWORD go together"),
        ({"NATS_CERT": __file__}, "NATS_CERT and NATS_KEY go together"),
        ({"NATS_CREDS": "hunter2"}, "cannot be read: No such file"),
        ({"NATS_CREDS": os.devnull}, "does not hold a user's JWT and seed"),
        ({"NATS_CREDS": "x", "NATS_USER": "ada", "NATS_PASSWORD": "hunter2"}, "two logins"),
        ({"NATS_CA": __file__}, "NATS_CA must name a file of PEM certificates"),
        ({"NATS_CERT": __file__, "NATS_KEY": "hunter2"}, "must name a certificate and its unencrypted key"),
    ],
)
def test_a_bad_login(monkeypatch, settings, cause):
    monkeypatch.setattr(os, "environ", settings)
    with pytest.raises(TokenherdError, match=cause) as raised:
        connect_options("nats://127.0.0.1")
    assert "hunter2" not in str(raised.value)


def test_a_password_cannot_pass_for_a_port():
    with pytest.raises(TokenherdError, match="percent-encoded"):
        servers_in("nats://ada:1234/rest@127.0.0.1")


@pytest.mark.parametrize("password", ["", "hunter2", "hunter2-is-long-enough'}, {user: x"])
def test_the_shipped_server_refuses_a_password_that_is_short_or_could_be_read_as_configuration(password):
    environment = {"SERVICES_PASSWORD": "0123456789abcdef", "AUDIT_PASSWORD": password}
    script = ["/bin/sh", CHART / "files/start-nats.sh", "--version"]
    done = subprocess.run(script, env=environment, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr == "error: AUDIT_PASSWORD must be 16 or more letters, digits, '-' and '_'\n"
