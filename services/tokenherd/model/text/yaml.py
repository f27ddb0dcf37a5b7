"""Reading and writing YAML and JSON as kubectl does. Every file that a user gives is read here.

Values are put together from libyaml's events, because PyYAML's loaders resolve scalars differently from Go,
set no bound on aliases, overflow the C stack on deep input, and are several times slower.
No error quotes the input, which may hold a credential.
"""

import base64
import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any, NamedTuple

import yaml
from yaml import AliasEvent, MappingEndEvent, MappingStartEvent, ScalarEvent, SequenceEndEvent

from tokenherd.model.errors import TokenherdError

MAX_DEPTH = 256
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"
_ITEM_DEPTH = 3  # A List, its items, one item.

_SEPARATOR = re.compile(r"---(?<![^\r\n]---)(?=\s|\Z)")
_PREAMBLE = re.compile(r"(?:\s|[#%][^\r\n]*)*+")
_JSON = json.JSONDecoder(parse_constant=str)
_JSON_START = re.compile(r"(?:---)?\s*+(?=[\[{])")
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[{]|[^\s,:"\[\]{}]+')
_JSON_GAP = re.compile(r"\s*")
_SURROGATE = re.compile("[\ud800-\udfff]")
# Go takes the escape \' and a colon at the end of a word in brackets, as in [system:], and libyaml does not.
# A filler after the first character makes libyaml accept them. It is then taken out of every scalar.
_ONLY_IN_GO = re.compile(r"\\(?=')|:(?=[,\]}])")
_FILLER = "/\ue000"

_TAG = "tag:yaml.org,2002:"
_TYPES = {f"{_TAG}null": type(None), f"{_TAG}bool": bool, f"{_TAG}int": int, f"{_TAG}float": float}
_WORDS = {
    spelling: value
    for value, words in ((None, ",~,null"), (True, "y,yes,on,true"), (False, "n,no,off,false"))
    for word in words.split(",")
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?(?:(?P<octal>0[0-7]+)|0|[1-9][0-9]*|0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+)")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]++(?:\.[0-9]*+)?)(?:[eE][-+]?[0-9]+)?")


class InvalidInput(TokenherdError):
    """The input is wrong, so trying again will not help."""


class Origin(NamedTuple):
    file: str
    document: int
    line: int
    item: int = 0  # Its place in a List, from 1.

    def __str__(self) -> str:
        item = f", item {self.item}" if self.item else ""
        return f"{self.file}: document {self.document}{item}, line {self.line}"

    def error(self, problem: str) -> InvalidInput:
        return InvalidInput(f"{self}: {problem}")


class Document(NamedTuple):
    origin: Origin
    content: Any  # Only what JSON has. Aliases share one object, so copy before changing it.
    lines: dict[int, int]  # Where the outer mappings start, by their id().
    repeated: dict[str, int]  # The top-level keys that a different value overwrote, and on which line.


class Reader:
    """Its limits hold for all the files that it reads together, and count what aliases expand to."""

    def __init__(self, max_bytes: int = 16 * 2**20, max_values: int = 1_000_000) -> None:
        self._max_bytes, self._max_values = max_bytes, max_values
        self._bytes = self._values = 0

    def documents(self, content: bytes, file: str) -> Iterator[Document]:
        """`file` names the content in errors. Raises InvalidInput."""
        self._bytes += len(content)
        if self._bytes > self._max_bytes:
            raise too_large(file, self._max_bytes)
        # kubectl accepts invalid bytes, and the BOMs of files that were joined.
        text = content.decode(json.detect_encoding(content), errors="replace")
        text = text.removeprefix("\ufeff").replace("\n\ufeff", "\n")
        self._start, start = Origin(file, 1, 1), 0
        # Like kubectl, split the text first, and parse each part alone.
        for end in chain((each.start() for each in _SEPARATOR.finditer(text)), [len(text)]):
            part, line = text[start:end], self._start.line
            if start or not _PREAMBLE.fullmatch(part):
                for document in self._json(part) if _JSON_START.match(part) else [self._yaml(part)]:
                    yield document
                    self._start = self._start._replace(document=self._start.document + 1)
            self._start, start = self._start._replace(line=line + part.count("\n")), end

    def _json(self, text: str) -> Iterator[Document]:
        """One value, or several in a row as jq prints them. From where JSON fails, it may be YAML."""
        values = sum(1 for _ in islice(_JSON_TOKEN.finditer(text), self._max_values + 1))
        self._count(values)
        counted, end, is_first = 0, 3 if text.startswith("---") else 0, True
        while (gap := _JSON_GAP.match(text, end)) and (start := gap.end()) < len(text):
            self._start = self._start._replace(line=self._start.line + text.count("\n", counted, start))
            try:
                content, end = _JSON.raw_decode(text, start)
            except RecursionError:
                raise self._start.error(_TOO_DEEP) from None
            except ValueError:
                self._values -= values if is_first else 0  # They are about to be counted again.
                yield self._yaml(text[start:])
                return
            if _is_too_deep(content):
                raise self._start.error(_TOO_DEEP)
            if text.find("\\ud", start, end) >= 0 or text.find("\\uD", start, end) >= 0:
                content = json.loads(_SURROGATE.sub("\ufffd", json.dumps(content, ensure_ascii=False)))
            counted, is_first = start, False
            yield Document(self._start, content, {}, {})

    def _yaml(self, text: str) -> Document:
        """The first document. kubectl does not look at what follows it, such as text after `...`."""
        text = _ONLY_IN_GO.sub(rf"\g<0>{_FILLER}", text)
        self._next: Any = yaml.CSafeLoader(text).get_event
        self._anchors: dict[str, tuple[Any, int, int, int]] = {}  # The value, its values, bytes and height.
        self._lines: dict[int, int] = {}
        self._repeated: dict[str, int] = {}
        self._deepest = self._characters = 0
        try:
            self._next()
            first = self._next() if type(self._next()) is yaml.DocumentStartEvent else None
            content = first and self._value(first, 1)
        except yaml.MarkedYAMLError as error:
            origin = self._at(error.problem_mark)
            if "nesting depth" in (error.problem or ""):  # libyaml reads ahead, and has a limit too.
                raise origin.error(_TOO_DEEP) from None
            within = error.context_mark and f" {error.context} from line {self._at(error.context_mark).line}"
            raise origin.error(f"invalid YAML: {error.problem}{within or ''}") from None
        except RecursionError:  # An anchor on each level doubles the stack.
            raise self._start.error(_TOO_DEEP) from None
        except yaml.reader.ReaderError as error:
            line = self._start.line + text.encode().count(b"\n", 0, error.position)
            raise self._start._replace(line=line).error(f"invalid YAML: {error.reason}") from None
        return Document(self._at(first and first.start_mark), content, self._lines, self._repeated)

    def _value(self, event: Any, depth: int) -> Any:
        kind = type(event)
        if kind is AliasEvent:
            return self._alias(event, depth)
        if event.anchor is not None:
            return self._anchored(event, depth)
        self._count(1, event.start_mark)
        if kind is ScalarEvent:
            self._characters += len(event.value)
            return self._scalar(event)
        if depth > self._deepest:
            self._note_depth(depth, event)
        if kind is MappingStartEvent:
            return self._mapping(event, depth)
        items = []
        while type(event := self._next()) is not SequenceEndEvent:
            items.append(self._value(event, depth + 1))
        return items

    def _scalar(self, event: Any) -> Any:
        text, tag = event.value.replace(_FILLER, ""), event.tag
        if tag is None:
            return _resolved(text) if event.implicit[0] else text
        if tag == f"{_TAG}binary":
            with suppress(ValueError):
                return base64.b64decode("".join(text.split()), validate=True).decode(errors="replace")
        elif tag not in _TYPES:
            return text
        elif type(value := _resolved(text)) is _TYPES[tag] or (type(value), _TYPES[tag]) == (int, float):
            return value
        raise self._at(event.start_mark).error(f"invalid YAML: the value is not a !!{tag.removeprefix(_TAG)}")

    def _mapping(self, start: Any, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        notes_repeats = depth == 1
        while type(event := self._next()) is not MappingEndEvent:
            key = self._value(event, depth + 1)
            if type(key) is not str:
                if key is None or type(key) in (dict, list):
                    problem = "a key is not text; if this is a template, render it first"
                    raise self._at(event.start_mark).error(problem)
                key = json.dumps(key)
            value = self._value(self._next(), depth + 1)
            if (
                key == "<<"
                and type(event) is ScalarEvent
                and (event.implicit[0] or event.tag == f"{_TAG}merge")
            ):
                # Against the YAML specification, a merge overrides the keys above it.
                for merged in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(merged, dict):
                        raise self._at(event.start_mark).error("<< takes a mapping or a list of mappings")
                    mapping.update(merged)
                notes_repeats = False
                continue
            if notes_repeats and mapping.get(key, value) != value:
                self._repeated[key] = self._at(event.start_mark).line
            mapping[key] = value
        if mapping and depth <= _ITEM_DEPTH:
            self._lines[id(mapping)] = self._start.line + start.start_mark.line
        return mapping

    def _anchored(self, event: Any, depth: int) -> Any:
        anchor, event.anchor = event.anchor, None
        values, characters, deepest, self._deepest = self._values, self._characters, self._deepest, depth - 1
        value = self._value(event, depth)
        height = self._deepest - depth + 1
        self._anchors[anchor] = (value, self._values - values, self._characters - characters, height)
        self._deepest = max(deepest, self._deepest)
        return value

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise self._at(event.start_mark).error(
                "an alias has no finished anchor before it in its document"
            )
        value, values, characters, height = self._anchors[event.anchor]
        self._characters += characters
        self._bytes += characters
        self._count(values, event.start_mark)
        if self._bytes > self._max_bytes:
            raise self._at(event.start_mark).error(
                f"aliases expand the input to more than {self._max_bytes >> 20} MiB"
            )
        self._note_depth(depth + height - 1, event)
        return value

    def _count(self, values: int, mark: Any = None) -> None:
        self._values += values
        if self._values > self._max_values:
            raise self._at(mark).error(
                f"the input has more than {self._max_values:,} values, with any aliases expanded"
            )

    def _note_depth(self, depth: int, event: Any) -> None:
        if depth > MAX_DEPTH:
            raise self._at(event.start_mark).error(_TOO_DEEP)
        self._deepest = max(self._deepest, depth)

    def _at(self, mark: Any) -> Origin:
        return self._start._replace(line=self._start.line + mark.line) if mark else self._start


def from_yaml(content: bytes, file: str) -> Any:
    """The first document, which is all that kubectl reads of a kubeconfig. None if there is none."""
    return next((each.content for each in Reader().documents(content, file)), None)


def too_large(file: str, max_bytes: int) -> InvalidInput:
    return InvalidInput(f"{file}: the input is larger than the limit of {max_bytes >> 20} MiB")


def _resolved(text: str) -> Any:
    """A bare scalar, by Go's rules. Dates and 1:30 stay text. So do .inf and .nan, which JSON lacks."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789" or len(text) > 400:
        return text
    digits = text if text.startswith("._") else text.replace("_", "")
    if match := _INTEGER.fullmatch(digits):
        integer = int(digits, 8 if match["octal"] else 0)
        if -(2**63) <= integer < 2**64:
            return integer
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return text


def _is_too_deep(content: Any) -> bool:
    level = [content] if isinstance(content, dict | list) else []
    for _ in range(MAX_DEPTH):
        if not level:
            break
        children = (child for each in level for child in (each.values() if type(each) is dict else each))
        level = [child for child in children if type(child) in (dict, list)]
    return bool(level)


# Go also takes y, n, 1e3 and 0o7 for booleans and numbers. PyYAML does not, so it would leave them bare.
_MAY_NOT_BE_TEXT = re.compile(r"[yYnN]$|[-+.0-9]")


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _represent_text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    style = '"' if _MAY_NOT_BE_TEXT.match(text) else None
    # An argument with invalid bytes has surrogates, which libyaml refuses.
    return dumper.represent_scalar(f"{_TAG}str", _SURROGATE.sub("\ufffd", text), style=style)


_Dumper.add_representer(str, _represent_text)


def to_yaml(*documents: object) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=110)
