"""Label selectors."""

import re
from collections.abc import Mapping

from tokenherd.model.rbacdefinition import Requirement, Selector

_VALUE = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_KEY = re.compile(rf"([a-z0-9]([-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_VALUE}")


def fault_in(selector: Selector) -> str | None:
    for term in _terms(selector):
        if not _KEY.fullmatch(term.key):
            return f"{term.key!r} is not a label key"
        if (term.operator in ("In", "NotIn")) != bool(term.values):
            return f"{term.operator} on {term.key} {'takes no' if term.values else 'needs'} values"
        for value in term.values:
            if value and not re.fullmatch(_VALUE, value):
                return f"{value!r} is not a label value"
    return None


def selects(selector: Selector, labels: Mapping[str, str]) -> bool:
    return all(_holds(term, labels) for term in _terms(selector))


def _terms(selector: Selector) -> list[Requirement]:
    exact = (Requirement(key, "In", (value,)) for key, value in (selector.match_labels or {}).items())
    return [*exact, *selector.match_expressions]


def _holds(term: Requirement, labels: Mapping[str, str]) -> bool:
    found = labels.get(term.key) in term.values if term.values else term.key in labels
    return found == (term.operator in ("In", "Exists"))
