"""Label selectors."""

import re
from collections.abc import Iterable, Mapping
from functools import reduce
from operator import xor
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from tokenherd.model.api.fields import LabelKey, LabelValue, about, checked
from tokenherd.model.bus import digest
from tokenherd.model.kinds import NAMESPACE_SELECTOR
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.text import versioned_json

_VALUE = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_KEY = re.compile(rf"([a-z0-9]([-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_VALUE}")


def is_label(key: str, value: str = "") -> bool:
    return bool(_KEY.fullmatch(key) and (not value or re.fullmatch(_VALUE, value)))


class Requirement(Struct, frozen=True):
    """A test of one label."""

    key: Annotated[str, Meta(description="The label's key.")]
    operator: Annotated[
        Literal["Exists", "DoesNotExist", "In", "NotIn"], Meta(description="How it is tested.")
    ]
    values: Annotated[tuple[str, ...], Meta(description="For In and NotIn, and only for those.")] = ()


class Selector(Struct, frozen=True, rename="camel"):
    """Picks the namespaces for which all terms hold. An empty matchLabels alone picks every one."""

    match_labels: Annotated[dict[str, str] | None, Meta(description="Labels with exact values.")] = None
    match_expressions: Annotated[tuple[Requirement, ...], Meta(description="Other tests.")] = ()


class BoundedRequirement(Requirement, frozen=True):
    """A test of one label."""

    key: Annotated[LabelKey, about("The label's key.")]
    values: Annotated[
        tuple[LabelValue, ...], Meta(max_length=64), about("For In and NotIn, and only for those.")
    ] = ()


_CheckedRequirement = Annotated[
    BoundedRequirement,
    checked(
        (
            "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
            "In and NotIn need values, and the other operators take none",
        )
    ),
]


class BoundedSelector(Selector, frozen=True, rename="camel"):
    """A label selector. All of its terms must hold, so one with none matches everything."""

    match_labels: Annotated[
        Annotated[dict[str, LabelValue], Meta(max_length=16)] | None, about("Labels with exact values.")
    ] = None
    match_expressions: Annotated[
        tuple[_CheckedRequirement, ...], Meta(max_length=16), about("Other tests.")
    ] = ()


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


def matching(selector: Selector, namespaces: Iterable[Snapshot]) -> list[Snapshot]:
    return [seen for seen in namespaces if not seen.terminating and selects(selector, seen.labels)]


def term(dependency: Ref, selected: Iterable[Snapshot]) -> int:
    """For the digest: it changes only when the selector's result does."""
    return reduce(xor, (digest.term(dependency, seen.uid) for seen in selected), 0)


def as_dependency(selector: Selector, cluster: str = LOCAL) -> Ref:
    return Ref(cluster, NAMESPACE_SELECTOR, "", versioned_json.dump(selector))


def from_dependency(ref: Ref) -> Selector | None:
    try:
        return msgspec.json.decode(ref.name, type=Selector)
    except (ValueError, RecursionError):
        return None


def _terms(selector: Selector) -> list[Requirement]:
    exact = (Requirement(key, "In", (value,)) for key, value in (selector.match_labels or {}).items())
    return [*exact, *selector.match_expressions]


def _holds(term: Requirement, labels: Mapping[str, str]) -> bool:
    found = labels.get(term.key) in term.values if term.values else term.key in labels
    return found == (term.operator in ("In", "Exists"))
