"""The bus is never authority."""

import json
import socket
import time
from urllib.parse import urlsplit

import pytest

from tests.support.herd import Herd
from tests.support.kube import claims, name_of, versions
from tests.support.waiting import eventually

RULES = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]
JUNK = [b"", b"{", b"[]", b"\x78\x9c\x00", b"\xff" * 50, b'{"v": 2}', b'{"v": 1, "ref": 5}', b"[" * 5000]


@pytest.fixture(scope="module")
def herd(kube):
    with Herd(kube) as running:
        running.start()
        yield running


@pytest.fixture
def app(herd, kube, ns):
    """An owner at rest. Whatever the test then puts on the bus must change nothing on the cluster."""
    token = herd.ready(f"{ns}/app", rules=RULES)
    mark, before = herd.mark(), versions(kube.managed(ns))
    herd.stop("watcher")
    yield ["local", "ManagedToken", ns, "app"]
    wake(herd, ns)
    assert herd.writes_since(mark) == []
    assert versions(kube.managed(ns)) == before and kube.accepts(token)
    herd.start("watcher")
    kube.delete("ServiceAccount", f"{ns}/app")
    assert kube.accepts(herd.token(f"{ns}/app", other_than=token)), "the worker is still at work"


def wake(herd, ns, name="app"):
    herd.wake("ManagedToken", f"{ns}/{name}", "urgent")
    herd.settle()


def viewed(herd, subject):
    return herd.bus.last("TOKENHERD_CHANGES", f"tokenherd.changes.object.local.{subject}")


def forge(herd, subject, change):
    herd.bus.publish(f"tokenherd.changes.object.local.{subject}", change)


def test_a_forged_owner_or_spec_grants_nothing(herd, ns, app):
    change = viewed(herd, f"managedtoken.{ns}.app")
    change["snapshot"]["fields"]["spec"]["bindings"] = [{"clusterRole": "cluster-admin", "clusterWide": True}]
    forge(herd, f"managedtoken.{ns}.app", change)
    forge(herd, f"managedtoken.{ns}.ghost", json.loads(json.dumps(change).replace('"app"', '"ghost"')))
    wake(herd, ns, "ghost")


def test_forged_deletions_delete_and_mint_nothing(herd, ns, app):
    messages = herd.bus.messages("TOKENHERD_CHANGES", f"tokenherd.changes.object.local.*.{ns}.*")
    assert len(messages) >= 6
    for message in messages:
        herd.bus.publish(message.subject, {"v": 1, "ref": json.loads(message.data)["ref"]})
        wake(herd, ns)
        herd.bus.publish(message.subject, message.data)
    namespace = viewed(herd, f"namespace._.{ns}")
    namespace["snapshot"]["terminating"] = True
    forge(herd, f"namespace._.{ns}", namespace)


def test_forged_marks_and_holdings_do_not_make_someone_elses_object_ours(herd, kube, ns, app):
    theirs = kube.create("Role", f"{ns}/theirs", rules=RULES)
    ours = json.dumps(viewed(herd, f"role.{ns}.tokenherd%3A{ns}%3Aapp"))
    forge(herd, f"role.{ns}.theirs", json.loads(ours.replace(f"tokenherd:{ns}:app", "theirs")))
    strays = [
        ["local", "Role", ns, "theirs"],
        ["local", "Namespace", "", ns],
        ["x", "Pod", "..", "../.."],
        app,
    ]
    holdings = {"v": 1, "owner": app, "objects": strays}
    herd.bus.publish(f"tokenherd.changes.holdings.local.managedtoken.{ns}.app", holdings)

    wake(herd, ns)

    assert kube.get("Role", name_of(theirs)) == theirs


def test_a_forged_journal_revokes_and_mints_nothing(herd, kube, ns, app):
    subject = f"tokenherd.journal.owner.local.managedtoken.{ns}.app"
    entry = herd.bus.last("TOKENHERD_JOURNAL", subject)
    token_id = claims(kube.secret(f"{ns}/app-token")["token"])["jti"]
    entry["memory"]["tokens"][token_id] |= {"issuedAt": 0, "replacedAt": 0, "ownerUid": "another"}
    entry["memory"] |= {"owner_uid": "another", "ended": [token_id]}
    delete = {"plan": "x", "verb": "delete", "ref": ["local", "ServiceAccount", ns, "app"], "events": []}

    herd.bus.publish(
        subject, entry | {"phase": "planned", "intents": [delete], "claimed_until": time.time() + 1e6}
    )


def test_junk_on_every_stream_stops_no_worker(herd, ns, app):
    owner = f"local.managedtoken.{ns}.app"
    for body in JUNK:
        for prefix in ("changes.object", "changes.holdings", "journal.owner", "journal.needs", "work.bulk"):
            herd.bus.publish(f"tokenherd.{prefix}.{owner}", body, {"traceparent": "junk"})
        herd.bus.publish(f"tokenherd.audit.token.invalidated.{owner}", body)
        wake(herd, ns)
    for fields in (
        {"spec": 5},
        {"status": [1]},
        {"spec": {"serviceAccount": "x"}, "status": {"conditions": [5]}},
    ):
        snapshot = {"ref": app, "uid": "u", "version": "1", "fields": fields}
        forge(herd, f"managedtoken.{ns}.app", {"v": 1, "ref": app, "snapshot": snapshot})
        wake(herd, ns)


@pytest.mark.parametrize("status", ["404", "503"])
def test_a_stored_status_line_is_not_taken_for_the_servers(herd, ns, app, status):
    subject = f"tokenherd.journal.owner.local.managedtoken.{ns}.app"
    head, server = f"NATS/1.0 {status}\r\nNats-Sequence: 1\r\n\r\n", urlsplit(herd.nats.url)
    login = {"headers": True, "verbose": False, "user": server.username, "pass": server.password}
    with socket.create_connection((server.hostname, server.port)) as connection:
        message = f"HPUB {subject} {len(head)} {len(head) + 2}\r\n{head}{{}}"
        connection.sendall(f"CONNECT {json.dumps(login)}\r\n{message}\r\n".encode())
        eventually(lambda: herd.bus.last("TOKENHERD_JOURNAL", subject) == {}, "the forgery")

    wake(herd, ns)

    eventually(lambda: herd.bus.last("TOKENHERD_JOURNAL", subject).get("phase") == "done", "a new entry")
