"""YAML documents, put together from libyaml's events.

PyYAML's own loaders are several times slower, overflow the C stack on deep input, set no bound on aliases,
and fail on a bare `=`. Here every scalar but null stays text: no field that decides a permission is a number.
"""

from collections.abc import Callable, Iterator
from typing import Any

import yaml
from yaml import AliasEvent, MappingEndEvent, MappingStartEvent, ScalarEvent, SequenceEndEvent

from tokenherd.preflight.documents import MAX_DEPTH, TOO_DEEP, Document, Origin

MAX_ALIASED_VALUES = 1_000_000  # In one file.

_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_ITEM_DEPTH = 3  # A List, its items, one item.


def yaml_documents(file: str, text: str) -> Iterator[Document]:
    reader = _Reader(file)
    try:
        yield from reader.documents(yaml.CSafeLoader(text).get_event)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        if "nesting depth" in (error.problem or ""):  # libyaml reads ahead, and may meet its own limit first.
            raise Origin(file, reader.number, line).fault(TOO_DEEP) from None
        within = f" {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
        raise Origin(file, reader.number, line).fault(f"invalid YAML: {error.problem}{within}") from None
    except yaml.reader.ReaderError as error:
        before = text.encode()[: error.position]  # This fault is found ahead of the parser.
        origin = Origin(file, before.count(b"\n---") + 1, before.count(b"\n") + 1)
        raise origin.fault(f"invalid YAML: {error.reason}") from None


class _Reader:
    def __init__(self, file: str) -> None:
        self.number = 1
        self._file = file
        self._aliased = 0
        self._values = 0  # Both count what aliases stand for.
        self._deepest = 0
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # The value, its size and its height.
        self._lines: dict[int, int] = {}

    def documents(self, next_event: Callable[[], Any]) -> Iterator[Document]:
        self._next = next_event
        next_event()
        while isinstance(next_event(), yaml.DocumentStartEvent):
            first = next_event()
            self._lines = {}
            yield Document(self._origin(first), self._value(first, 1), self._lines)
            next_event()
            self.number += 1

    def _value(self, event: Any, depth: int) -> Any:
        kind = type(event)
        if kind is AliasEvent:
            return self._alias(event, depth)
        if (anchor := event.anchor) is not None:
            event.anchor = None
            values, deepest, self._deepest = self._values, self._deepest, depth - 1
            value = self._value(event, depth)
            self._anchors[anchor] = (value, self._values - values, self._deepest - depth + 1)
            self._deepest = max(deepest, self._deepest)
            return value
        self._values += 1
        if kind is ScalarEvent:
            return None if event.value in _NULLS and event.implicit[0] else event.value
        if depth > self._deepest:
            self._reach(depth, event)
        if kind is MappingStartEvent:
            return self._mapping(event, depth)
        items = []
        while type(event := self._next()) is not SequenceEndEvent:
            items.append(self._value(event, depth + 1))
        return items

    def _mapping(self, start: Any, depth: int) -> dict[Any, Any]:
        mapping: dict[Any, Any] = {}
        is_whole_object = depth == 1
        if depth <= _ITEM_DEPTH:
            self._lines[id(mapping)] = start.start_mark.line + 1
        while type(event := self._next()) is not MappingEndEvent:
            key = self._value(event, depth + 1)
            if type(key) in (dict, list):
                raise self._origin(event).fault("a key is not text; if this is a template, render it first")
            value = self._value(self._next(), depth + 1)
            if key == "<<" and type(event) is ScalarEvent and event.implicit[0]:
                self._merge(mapping, value, event)
                is_whole_object = False  # Its own keys may now override the merged ones.
            elif is_whole_object and key in ("kind", "metadata") and mapping.get(key, value) != value:
                raise self._origin(event).fault(f"{key} is given twice; is a --- missing above it?")
            else:
                mapping[key] = value
        return mapping

    def _merge(self, mapping: dict[Any, Any], merged: Any, event: Any) -> None:
        """As kubectl does it: a merge overrides the keys above it, which the YAML specification does not."""
        for each in reversed(merged) if isinstance(merged, list) else [merged]:
            if not isinstance(each, dict):
                raise self._origin(event).fault("<< takes a mapping or a list of mappings")
            mapping.update(each)

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise self._origin(event).fault(f"the alias *{event.anchor} has no finished anchor before it")
        value, size, height = self._anchors[event.anchor]
        self._values += size
        self._aliased += size
        if self._aliased > MAX_ALIASED_VALUES:
            raise self._origin(event).fault(f"aliases expand to more than {MAX_ALIASED_VALUES:,} values")
        self._reach(depth + height - 1, event)
        return value

    def _reach(self, depth: int, event: Any) -> None:
        if depth > MAX_DEPTH:
            raise self._origin(event).fault(TOO_DEEP)
        self._deepest = max(self._deepest, depth)

    def _origin(self, event: Any) -> Origin:
        return Origin(self._file, self.number, event.start_mark.line + 1)
