"""A cluster that rotates its signing key, while every UID and expiry stays as it was."""

import pytest

from tests.support.herd import Herd, install
from tests.support.kube import Kube, claims
from tests.support.waiting import eventually
from tokenherd.sandbox import Sandbox
from tokenherd.sandbox.certificates import new_signing_key

KEYS = "tokenherd.changes.object.local.signingkeys._.jwks"


@pytest.mark.slow
def test_only_tokens_that_a_retired_key_has_really_killed_are_replaced(tools):
    with Sandbox(tools, nats=False, controller_manager=False, audit_log=True) as sandbox:
        kube = Kube(sandbox)
        install(kube)
        key_file = sandbox.folder / "signing.key"
        old_key, new_key = key_file.read_text(), new_signing_key()

        def restart_with(*keys):
            """The first signs. All are trusted."""
            key_file.write_text("".join(keys))
            sandbox.stop_apiserver()
            sandbox.start_apiserver()

        def published():
            return herd.bus.last("TOKENHERD_CHANGES", KEYS)

        # The services' own tokens would die with the key, so they use the administrator's.
        with Herd(kube, KUBECONFIG=sandbox.kubeconfig) as herd:
            herd.start()
            old = herd.ready("default/old")
            forged = eventually(published, "the keys")
            forged["snapshot"]["fields"]["keys"] = ["another"]
            herd.bus.publish(KEYS, forged | {"owners": [["local", "ManagedToken", "default", "old"]]})
            assert len(herd.story("default/old")) == 3

            restart_with(new_key, old_key)
            eventually(lambda: len(published()["snapshot"]["fields"]["keys"]) == 2, "both keys")
            new = herd.ready("default/new")
            assert len(herd.story("default/old")) == 3 and kube.accepts(old)

            restart_with(new_key)

            assert kube.accepts(herd.token("default/old", other_than=old))
            assert herd.story("default/old", since=3) == [
                (what, "SigningKeyRetired")
                for what in ("token.invalidated", "secret.updated", "token.issued")
            ]
            assert herd.token("default/new") == new and claims(old)["jti"] not in kube.anchors("default")
