"""What the scanner keeps in memory, and when it speaks."""

import random

import pytest

from tests.support.tokens import Issuer
from tokenherd.diagnose.jwt import Claims, read_claims
from tokenherd.inventory.findings import Found
from tokenherd.model.events.types import Owner
from tokenherd.scanner import events, held
from tokenherd.scanner.held import HeldTokens

TOKENS = [Issuer().token(f"ci/bot-{number % 2}") for number in range(5)]
DAY = 86400


def found(*tokens):
    return [Found(token, read_claims(token)) for token in tokens]


def test_it_has_just_what_the_objects_hold_and_keeps_nothing_once_they_are_gone():
    chance, tokens, truth = random.Random(1), HeldTokens(), {}
    for _ in range(300):
        owner = Owner("Secret", "ci", chance.choice("abc"), chance.choice("12"))
        truth[owner.name] = (owner, chance.sample(TOKENS, chance.randint(0, 3)))
        tokens.see(owner, found(*truth[owner.name][1]))
        copies = {(owner, each.found.token) for each in tokens.tokens.values() for owner in each.copies}
        assert copies == {(owner, token) for owner, inside in truth.values() for token in inside}
    for name in truth:
        tokens.see(Owner("Secret", "ci", name, ""), [])
    assert not any(vars(tokens).values())


def test_a_namespace_that_holds_too_many_takes_no_room_from_another(monkeypatch):
    monkeypatch.setattr(held, "MAX_HELD", 2)
    tokens = HeldTokens()
    tokens.see(Owner("Secret", "noisy", "a", "1"), found(*TOKENS[:4]))
    tokens.see(Owner("Secret", "quiet", "a", "2"), found(TOKENS[4]))
    assert (len(tokens.tokens), tokens.skipped) == (3, {("Secret", "noisy", "a")})


def test_events_are_limited_by_namespace_type_and_day(monkeypatch):
    monkeypatch.setattr(events, "MAX_EVENTS", 1)
    limit = events.EventLimit()
    asked = [("a", "x", 0), ("a", "x", 1), ("a", "y", 2), ("b", "x", 3), ("a", "x", DAY)]
    assert [limit.allows(*each) for each in asked] == [True, False, True, True, True]


@pytest.mark.parametrize(("life", "notice"), [(365 * DAY, 7 * DAY), (5 * DAY, DAY), (3600, 720), (600, 600)])
def test_a_shorter_life_gets_a_shorter_notice(life, notice):
    assert events.expiring_from(Claims(not_before=0, expires=life), 7 * DAY) == life - notice
