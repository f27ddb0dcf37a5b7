"""`tokenherd history` and `audit`, and the conventions that all commands share."""

import re
import subprocess
from types import SimpleNamespace

import pytest

from tests.consumers.events import made_up, subject_of
from tests.support.herd import TOKENHERD, Herd, kubeconfig_text
from tests.support.kube import claims
from tests.support.waiting import eventually
from tokenherd.demo.terminal import on_terminal
from tokenherd.sandbox import Child, ReservedPort


@pytest.fixture(scope="module")
def life(herd, kube):
    """An owner that lost its account, had its grants changed, and was deleted."""
    ns = kube.namespace()
    where = f"{ns}/ci.deployer"
    rule = {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}
    tokens = [herd.ready(where, rules=[rule], bindings=[{"clusterRole": "view"}])]
    eventually(lambda: kube.allows(tokens[0], "get", "pods", ns), "the grant to act")
    kube.delete("ServiceAccount", where)
    tokens.append(herd.token(where, other_than=tokens[0]))
    herd.edit(where, bindings=[{"clusterRole": "edit"}])
    herd.told(where, "rolebinding.deleted")
    herd.settle()
    edited = herd.audit(where)[-1]["time"]
    kube.delete("ManagedToken", where)
    herd.told(where, "serviceaccount.deleted")
    herd.settle()
    events = herd.audit(where)
    return SimpleNamespace(
        ns=ns,
        events=events,
        ids=[claims(token)["jti"] for token in tokens],
        uids=[claims(token)["kubernetes.io"]["serviceaccount"]["uid"] for token in tokens],
        born=next(event["time"] for event in events if event["what"] == "token.issued"),
        edited=edited,
    )


def test_history_folds_the_events_into_the_state_at_a_time(life, tokenherd):
    def state(*at):
        found = tokenherd("history", "ci.deployer", "-n", life.ns, "-o", "json", *at).json
        assert found["complete"]
        return (
            [account["uid"] for account in found["accounts"]],
            {
                grant["name"] if "rules" not in grant else grant["rules"][0]["verbs"][0]
                for grant in found["grants"]
            },
            [(token["tokenID"], token["state"]) for token in found["tokens"]],
            found["deleted"],
        )

    first, second = life.ids
    assert state("--at", life.born) == (life.uids[:1], {"get", "view"}, [(first, "alive")], False)
    assert state("--at", life.edited) == (
        life.uids[1:],
        {"get", "edit"},
        [(first, "invalidated"), (second, "alive")],
        False,
    )
    assert state() == ([], set(), [(first, "invalidated"), (second, "revoked")], True)


def test_history_in_a_pipe_and_on_a_terminal(life, tokenherd, environment):
    lines = tokenherd("history", f"mtok/{life.ns}/ci.deployer", KUBECONFIG=None).out.splitlines()
    status, shown = on_terminal([*TOKENHERD, "history", "ci.deployer", "-A"], environment, 120)

    expected = [[e["time"], e["what"], e["data"]["reason"], e["traceparent"][3:35]] for e in life.events]
    assert [line.split()[:4] for line in lines[1 : len(expected) + 1]] == expected
    assert "\x1b" not in "".join(lines) and "\x1b[" in shown
    assert status == 0 and all(trace in shown for *_, trace in expected)
    cause = f"ServiceAccount {life.ns}/ci.deployer was deleted"
    (invalidated,) = (line for line in lines if "token.invalidated" in line)
    assert invalidated[lines[0].index("CAUSED BY") :].startswith(cause)
    assert cause in shown


def test_history_takes_the_contexts_namespace_and_says_where_else_to_look(life, kube, tokenherd, tmp_path):
    text = kubeconfig_text(kube.sandbox.server, kube.sandbox.ca_pem, "unused")
    (tmp_path / "config").write_text(text.replace("    user: it", f"    user: it\n    namespace: {life.ns}"))

    assert tokenherd("history", "ci.deployer", KUBECONFIG=tmp_path / "config").status == 0
    elsewhere = tokenherd("history", "ci.deployer")
    assert elsewhere.status == 1 and f"{life.ns}/ci.deployer" in elsewhere.err
    too_early = tokenherd("history", "ci.deployer", "-A", "--at", "1d")
    assert too_early.status == 1 and life.events[0]["time"] in too_early.err


def test_owners_of_other_kinds_and_events_of_later_releases(herd, ns, tokenherd):
    odd = made_up("token.teleported", namespace="", kind="RBACDefinition", name=ns, reason="\x1b[2J", new=1)
    herd.bus.publish(subject_of(odd), odd)

    assert tokenherd("audit", "--owner", ns, "-o", "json").events == [odd]
    assert r"\x1b[2J" in tokenherd("history", ns).out

    namesake = made_up("serviceaccount.created", namespace="default", name=ns)
    herd.bus.publish(subject_of(namesake), namesake)
    assert f"managedtoken/default/{ns}, rbacdefinition/{ns}" in tokenherd("history", ns).err
    assert tokenherd("history", f"rbacdefinition/{ns}", "-o", "json").json["owner"]["namespace"] == ""


def test_an_owner_that_is_named_with_its_namespace_is_found_with_all_namespaces_too(herd, ns, tokenherd):
    for namespace in ("default", ns):
        born = made_up("serviceaccount.created", namespace=namespace, name=ns)
        herd.bus.publish(subject_of(born), born)

    assert f"managedtoken/{ns}/{ns}" in tokenherd("history", ns, "-A").err
    chosen = tokenherd("history", f"managedtoken/{ns}/{ns}", "-A", "-o", "json")
    assert chosen.json["owner"]["namespace"] == ns


def test_audit_filters(life, tokenherd):
    def ids(*filters):
        return [event["id"] for event in tokenherd("audit", "-n", life.ns, "-o", "json", *filters).events]

    def those(fits):
        return [event["id"] for event in life.events if fits(event)]

    assert ids() == ids("--owner", "managedtoken/ci.deployer", "--since", "0001-01-01") == those(bool)
    assert ids("--type", "token") == those(lambda e: e["what"].startswith("token."))
    assert ids("-t", "*.deleted,token.issued") == those(lambda e: re.search("deleted|issued", e["what"]))
    assert ids("--since", life.events[-1]["time"]) == those(lambda e: e["time"] >= life.events[-1]["time"])
    assert ids("--owner", "*") == ids("--owner", "ci") == []
    assert "token.issued" in tokenherd("audit", "--type", "token.isued").err


@pytest.mark.parametrize("columns", [60, 130])
def test_no_terminal_breaks_a_time_or_an_id_in_two(life, environment, columns):
    _, shown = on_terminal([*TOKENHERD, "audit", "-n", life.ns], environment, columns)

    assert all(word in shown for word in (life.born, "ServiceAccountReplaced", *life.ids))


def test_audit_finds_the_token_behind_a_line_of_the_api_servers_log(life, kube, tokenherd):
    minting, line, *_ = (line for line in kube.requests_logged() if f"JTI={life.ids[0]}" in line)
    assert "several token ids" in tokenherd("audit", minting).err

    result = tokenherd("audit", line)

    assert f"ManagedToken {life.ns}/ci.deployer" in result.out and life.uids[0] in result.out
    assert re.search(r"invalidated at \S+ \(ServiceAccountDeleted\)", result.out)
    events = tokenherd("audit", "--token-id", life.ids[0], "-o", "json").events
    assert [event["type"].split(".")[3] for event in events] == ["issued", "invalidated"]
    assert tokenherd("audit", "JTI=0000").status == 1
    refused = tokenherd("audit", token := kube.mint("tokenherd/tokenherd-watcher"))
    assert refused.status == 2 and token[:20] not in refused.err


def test_audit_follows(herd, ns, environment, tmp_path):
    herd.ready(f"{ns}/before")
    herd.told(f"{ns}/before", "token.issued")
    in_the_background = ["sh", "-c", "trap '' INT; exec \"$@\"", "sh"]  # As a script's `&` leaves it.
    command = [*in_the_background, *TOKENHERD, "audit", "-f", "-n", ns, "-t", "token.issued"]

    with Child(command, log=tmp_path / "out", env=environment, name="audit") as following:
        following.wait_until(lambda: "before" in following.log.read_text())
        herd.declare(f"{ns}/after")
        following.wait_until(lambda: "after" in following.log.read_text())
        assert following.stop() == 0

    owners = [line.split()[1] for line in following.log.read_text().splitlines()]
    assert owners == ["OWNER", f"{ns}/before", f"{ns}/after"]


@pytest.mark.slow
def test_retention_is_a_setting_and_history_says_what_it_took(kube, tokenherd):
    with Herd(kube) as alone:

        def limits():
            config = alone.bus.stream("TOKENHERD_AUDIT").config
            return config.max_age, config.max_bytes, config.max_msgs, config.deny_delete

        assert "no stream" in tokenherd("audit", NATS_URL=alone.nats.url).err
        alone.start("watcher", TOKENHERD_AUDIT_MAX_SIZE="5Mi").stop()
        assert limits() == (400 * 86400, 5 * 2**20, -1, True)
        config = alone.bus.stream("TOKENHERD_AUDIT").config
        alone.bus.call(lambda js: js.update_stream(config, max_msgs=300))
        alone.start("watcher", TOKENHERD_AUDIT_RETENTION="100s").stop()
        assert limits() == (100, 5 * 2**20, 300, True)

        for number in range(301):
            event = made_up("token.issued", tokenID=f"t{number}")
            alone.bus.publish(subject_of(event), event)

        listed = tokenherd("audit", "-o", "json", NATS_URL=alone.nats.url)
        assert len(listed.events) == 300 and "retention has dropped" in listed.err
        assert "Retention has dropped" in tokenherd("history", "ci/deployer", NATS_URL=alone.nats.url).out


def test_a_nats_that_is_down_is_named_without_its_password(tokenherd):
    with ReservedPort() as port:
        result = tokenherd("history", "x", NATS_URL=f"nats://me:hunter2@127.0.0.1:{port}")

    assert result.status == 2 and f"127.0.0.1:{port}" in result.err and "hunter2" not in result.err


@pytest.mark.parametrize(
    ("words", "offered"), [("hist", "history"), ("audit --type token.inv", "token.invalidated")]
)
def test_the_shell_completes(words, offered, environment):
    asking = {
        "_TOKENHERD_COMPLETE": "complete_bash",
        "COMP_WORDS": f"tokenherd {words}",
        "COMP_CWORD": str(len(words.split())),
    }

    assert subprocess.check_output(TOKENHERD, env=environment | asking, text=True).split() == [offered]
