"""What a team sees: Kubernetes Events on its owner, and its labels on the audit events."""

import pytest

from tests.support.herd import Herd, tokenherd
from tests.support.kube import claims


@pytest.fixture(scope="module")
def herd(kube):
    with Herd(kube, TOKENHERD_OWNER_LABELS="team, example.com/tier") as running:
        running.start()
        yield running


def test_kubectl_describe_tells_of_each_issue_death_and_revocation(herd, kube, ns):
    def ask(what):
        kube.patch("ManagedToken", f"{ns}/app", {"metadata": {"annotations": {f"tokenherd.io/{what}": "1"}}})

    tokens = [herd.ready(f"{ns}/app")]
    for act in (lambda: kube.delete_anchor(ns, tokens[0]), lambda: ask("rotate"), lambda: ask("revoke")):
        act()
        tokens.append(herd.token(f"{ns}/app", other_than=tokens[-1]))
    herd.edit(f"{ns}/app", disabled=True)
    herd.wait_for(f"{ns}/app", "Disabled")
    herd.settle()

    described = kube.kubectl("describe", "managedtoken", "app", "-n", ns).stdout
    rows = [line.split() for line in described.partition("\nEvents:")[2].splitlines()[3:]]
    told = [
        (row[0], row[1], row[4], [claims(each)["jti"] in row for each in tokens].index(True)) for row in rows
    ]
    assert sorted(told) == [
        ("Normal", "AnchorDeleted", "Issued", 1),
        ("Normal", "Disabled", "Revoked", 3),
        ("Normal", "Requested", "Issued", 0),
        ("Normal", "RevocationRequested", "Issued", 3),
        ("Normal", "RevocationRequested", "Revoked", 1),
        ("Normal", "RevocationRequested", "Revoked", 2),
        ("Normal", "RotationRequested", "Issued", 2),
        ("Warning", "AnchorDeleted", "Token", 0),
    ]
    assert not any(token in described for token in tokens)


def test_chosen_labels_are_on_every_event_until_the_last(herd, kube, ns):
    labels = {"team": "payments", "example.com/tier": ""}
    kube.create("ManagedToken", f"{ns}/app", {"labels": labels | {"private": "yes"}}, spec={})
    token = herd.token(f"{ns}/app")
    herd.ready(f"{ns}/plain")
    mark, made = herd.mark(), len(herd.audit(f"{ns}/app"))
    kube.patch("ManagedToken", f"{ns}/app", {"metadata": {"labels": {"team": "billing"}}})
    assert herd.writes_since(mark) == []

    kube.delete("ManagedToken", f"{ns}/app")

    herd.told(f"{ns}/app", "token.revoked", tokenID=claims(token)["jti"])
    herd.settle()
    found = [event["data"]["ownerLabels"] for event in herd.audit(f"{ns}/app")]
    assert found == [labels] * made + [labels | {"team": "billing"}] * 3
    assert not any("ownerLabels" in event["data"] for event in herd.audit(f"{ns}/plain"))


def test_a_key_that_no_label_can_have_is_refused():
    done = tokenherd("reconciler", "--owner-label", "team=payments")

    assert done.returncode == 2 and "--owner-label must be a label's key" in done.stderr
