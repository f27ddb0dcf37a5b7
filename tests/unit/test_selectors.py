import msgspec
import pytest

from tokenherd.model.api.selectors import Selector, fault_in, selects


def term(operator, *values, key="team"):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}


@pytest.mark.parametrize(
    ("selector", "picked"),
    [
        ({"matchLabels": {}}, ["web", "db", "", None]),
        ({"matchLabels": {"team": "web"}}, ["web"]),
        ({"matchLabels": {"team": ""}}, [""]),
        (term("In", "web", "db"), ["web", "db"]),
        (term("NotIn", "web"), ["db", "", None]),
        (term("Exists"), ["web", "db", ""]),
        (term("DoesNotExist"), [None]),
        ({"matchLabels": {"team": "web"}} | term("NotIn", "web"), []),
    ],
)
def test_what_a_selector_picks(selector, picked):
    parsed = msgspec.convert(selector, Selector)

    assert fault_in(parsed) is None
    teams = ["web", "db", "", None]
    assert [team for team in teams if selects(parsed, {} if team is None else {"team": team})] == picked


@pytest.mark.parametrize(
    ("selector", "fault"),
    [
        (term("NotIn"), "NotIn on team needs values"),
        (term("Exists", "web"), "Exists on team takes no values"),
        (term("DoesNotExist", key="a b"), "'a b' is not a label key"),
        (term("NotIn", "a,b"), "'a,b' is not a label value"),
    ],
)
def test_what_is_no_selector(selector, fault):
    assert fault_in(msgspec.convert(selector, Selector)) == fault
