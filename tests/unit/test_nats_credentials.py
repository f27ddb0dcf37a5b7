"""Reading the file that NATS_CREDS names."""

import os

import pytest

from tokenherd.bus.auth import connect_options
from tokenherd.model.errors import TokenherdError


@pytest.fixture
def options_with(tmp_path, monkeypatch):
    def read(seed):
        path = tmp_path / "user.creds"
        path.write_text(
            "-----BEGIN NATS USER JWT-----\na.b.c\n------END NATS USER JWT------\n"
            f"-----BEGIN USER NKEY SEED-----\n{seed}\n------END USER NKEY SEED------\n"
        )
        monkeypatch.setattr(os, "environ", {"NATS_CREDS": str(path)})
        return connect_options("nats://127.0.0.1")

    return read


def test_a_users_seed_is_taken(options_with):
    assert options_with("SUA" + "Q" * 55)["user_jwt_cb"]() == b"a.b.c"


def test_a_seed_with_a_damaged_prefix_gets_one_line(options_with):
    with pytest.raises(TokenherdError, match="does not hold a user's JWT and seed"):
        options_with("SUZ" + "Q" * 55)
