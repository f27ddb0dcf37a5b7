import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tokenherd.model.objects import Endpoint, Snapshot
from tokenherd.model.refs import Ref
from tokenherd.model.text import versioned_json
from tokenherd.model.tokens import DELIVERY, TOKEN, Delivery, TokenRecord
from tokenherd.planning.desired import SecretTemplate, Token
from tokenherd.planning.tokens.renewal import FREE_REPAIRS, Seen, next_repair_at, renew_at, why_replace

ACCOUNT, SECRET = Ref("local", "ServiceAccount", "ci", "app"), Ref("local", "Secret", "ci", "app-token")
RECORD = TokenRecord(1, "id", "anchor", "anchor-uid", ACCOUNT, "account-uid", "owner-uid", 0, 1000, "", 5000)
WANTED = Token(SECRET, SecretTemplate(ACCOUNT, Endpoint("https://k8s")), lifetime=5000)
DELIVERED = Snapshot(
    SECRET,
    "u",
    "1",
    annotations={DELIVERY: versioned_json.dump(Delivery(1, RECORD, (), "whole", ""))},
    digest="whole",
)
ANCHOR = Snapshot(RECORD.anchor_ref, "anchor-uid", "1", annotations={TOKEN: versioned_json.dump(RECORD)})
RETIRED = replace(ANCHOR, annotations={TOKEN: versioned_json.dump(replace(RECORD, replaced_at=5))})
HEALTHY = Seen(WANTED, RECORD, "owner-uid", "account-uid", DELIVERED, ANCHOR, now=10)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({}, None),
        ({"now": 699}, None),
        ({"now": 800}, "RenewalDue"),
        (
            {
                "desired": replace(
                    WANTED, overlap=1, template=SecretTemplate(ACCOUNT, Endpoint("https://new"))
                )
            },
            None,
        ),
        ({"desired": replace(WANTED, lifetime=600)}, "SpecChanged"),
        ({"desired": replace(WANTED, audiences=("vault",))}, "SpecChanged"),
        ({"owner_uid": "another"}, "OwnerReplaced"),
        ({"account_uid": "another"}, "ServiceAccountReplaced"),
        ({"account_uid": "another", "secret": None}, "ServiceAccountReplaced"),
        ({"secret": None}, "SecretMissing"),
        ({"secret": replace(DELIVERED, digest="altered")}, "SecretDamaged"),
        ({"anchor": RETIRED}, "SecretDamaged"),
        ({"anchor": None}, "AnchorDeleted"),
        ({"anchor": replace(ANCHOR, uid="another")}, "AnchorDeleted"),
        ({"anchor": replace(ANCHOR, terminating=True)}, "AnchorDeleted"),
        ({"anchor": None, "now": 1000}, "RenewalDue"),
    ],
)
def test_why_a_token_is_replaced(change, cause):
    assert why_replace(replace(HEALTHY, **change)) == cause


@given(st.uuids(), st.integers(600, 8760 * 3600))
def test_renewal_comes_when_at_least_a_fifth_of_the_granted_life_is_left(token_id, granted):
    due = renew_at(replace(RECORD, id=str(token_id), granted=granted))
    assert 0.7 * granted - 1 <= due <= 0.8 * granted


def test_tokens_issued_together_renew_apart():
    hours = [renew_at(replace(RECORD, id=f"id-{n}", granted=360000)) // 3600 for n in range(1000)]
    assert set(hours) == set(range(70, 80))
    assert max(map(hours.count, set(hours))) < 140


@pytest.mark.parametrize(
    ("repairs", "now", "not_before"),
    [
        (FREE_REPAIRS - 1, 1, 1),
        (FREE_REPAIRS, 1, 2),
        (FREE_REPAIRS + 3, 1, 16),
        (10**6, 1, 300),
        (50, 600, 600),
    ],
)
def test_repairs_slow_down_and_are_forgiven(repairs, now, not_before):
    assert next_repair_at(replace(RECORD, repairs=repairs), now) == not_before
