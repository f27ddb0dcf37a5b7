"""Names as kubectl users type them, and filters that no event can fit."""

import pytest

from tests.consumers.events import made_up, typed
from tokenherd import audit
from tokenherd.cli.names import parse_managed_token
from tokenherd.model.errors import TokenherdError
from tokenherd.model.events.filter import EventFilter


@pytest.mark.parametrize(
    ("text", "flag", "namespace"),
    [
        ("deployer", None, None),
        ("deployer", "ci", "ci"),
        ("ci/deployer", None, "ci"),
        ("ci/deployer", "ci", "ci"),
        ("mtok/deployer", "ci", "ci"),
        ("ManagedToken/deployer", None, None),
        ("managedtoken.tokenherd.io/deployer", "ci", "ci"),  # From kubectl get -o name.
        ("managedtokens.v1alpha1.tokenherd.io/deployer", "ci", "ci"),
        ("mtok/sa/deployer", None, "sa"),
    ],
)
def test_the_ways_to_name_a_managed_token(text, flag, namespace):
    assert parse_managed_token(text, flag) == (namespace, "deployer")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("prod/deployer", "names the namespace prod, but -n says ci"),
        ("secret/deployer-token", "NAMESPACE/NAME or mtok/NAME"),
        ("sa/deployer", "not a ServiceAccount"),
        ("pod/ci/deployer", "no owner is of the kind 'pod'"),
        ("ci/", "an owner is NAME"),
        ("eyJhbGciOi.eyJhdWQi.c2ln", "only lower-case letters"),
    ],
)
def test_another_name_is_refused_with_what_works(text, cause):
    with pytest.raises(TokenherdError, match=cause):
        parse_managed_token(text, "ci")


@pytest.mark.anyio
@pytest.mark.timeout(20)
@pytest.mark.parametrize(
    ("filters", "cause"),
    [
        ({"types": ["token.issued", "token.invalidatd"]}, "did you mean token.invalidated"),
        ({"types": "tokens.*"}, "fits no event"),
        ({"types": "token.issued,token.revoked"}, "fits no event"),
        ({"types": "io.tokenherd.token.isued.v1"}, "did you mean token.issued"),
        ({"types": "io.tokenheard.token.issued.v1"}, "fits no event"),
        ({"kind": "ManagedTokn"}, "the kinds are ManagedToken"),
        ({"namespace": "*"}, "no namespace can be called"),
        ({"name": "ci/deployer"}, "an owner's name"),
    ],
)
async def test_subscribe_refuses_a_filter_before_it_looks_for_nats(filters, cause):
    with pytest.raises(TokenherdError, match=cause):
        await audit.subscribe(print, nats_url="unusable://", **filters)


def test_a_later_releases_type_and_a_kinds_short_name_fit():
    selection = EventFilter(types=("io.tokenherd.token.teleported.v1",), kind="mtok")

    assert selection.matches(typed(made_up("token.teleported")))
    assert selection.subject == "tokenherd.audit.token.teleported.*.*.managedtoken.*"
