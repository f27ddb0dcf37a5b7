"""Makes a damaged input from a valid sample, at any of its layers.

A sample is a tree of mappings, lists and scalars, in which `Encoded` marks a part that is written as text.
So a change can reach the claims of a token in a kubeconfig in a Secret, and leave all around it valid.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any

import yaml

MAX_INPUT = 2**20

_ODD_VALUES = (
    *(None, True, 0, -1, 2**63, 1.5, [], {}, [None], [[]], [""], {"": None}, {"name": None}),
    *("", " ", "*", "/", "..", "a/b/c", "a:b", "\0", "\n", "\x1b[2J", "[/]", "%s {0}", "é😀\u202e", "²"),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59.999999-23:59", "9999-12-31T23:59:59.999999Z"),
    *("0001-01-01T00:00:00Z", "2026-03-01T00:00:00", "https://[", "https://xn--", "https://a:99999", "//"),
)
# What no encoder would write. Each goes in once the tree is text, in place of a marker.
_RAW_VALUES = (
    *("1e999", "NaN", "-0", "9" * 5000, "0x_", "0o8", '"\\ud800"', '"\\udc00\\u0000"', '"\\U00110000"'),
    *(
        "&a [*a]",
        "*none",
        "!!binary =",
        '!!int ""',
        "!!float .",
        "!<%ff> a",
        "!%00 a",
        "{<<: [1]}",
        "{[]: 1}",
    ),
    *("[" * depth + "]" * depth for depth in (250, 900, 12_000, 100_000)),
    *('{"a":' * depth + "1" + "}" * depth for depth in (250, 900, 12_000, 100_000)),
    "[&a0 x, " + ", ".join(f"&a{n + 1} [{f'*a{n}, ' * 9}]" for n in range(12)) + "]",
)
_MARKER = re.compile(r'"?RAW_VALUE_(\d\d)"?')
# The last three stand for bytes that are no UTF-8.
_PIECES = (
    *"{}[]\",:\\\n\r\t #&*!|>%'-?=.\0\ufeff\x85",
    *("\n---\n", "\n...\n", "\n  ", "- ", ": ", "\\u", "\\\n", "eyJ", ".eyJ", '{"items":[', '{"a":'),
    *("\udcff", "\udcff\udcfe", "\x1f\udc8b\x08"),
)


@dataclass(frozen=True)
class Encoded:
    encode: Callable[[Any], str]
    value: Any


def valid(sample):
    return _as_bytes(_render(sample, count(), (), None))


def mutated(samples, chance):
    while True:
        sample = chance.choice(samples)
        size = _size(sample)
        # Place 0 is the whole text, which a choice among hundreds of places would rarely hit.
        places = {chance.randrange(size) * (chance.random() > 0.2) for _ in range(chance.randint(1, 3))}
        with suppress(TypeError, ValueError, LookupError, AttributeError, yaml.YAMLError):
            return _as_bytes(_render(sample, count(), places, chance))  # Or its encoder refuses the change.


def _as_bytes(text):
    return text.encode(errors="surrogateescape")[:MAX_INPUT]


def _size(node):
    if isinstance(node, Encoded):
        return 1 + _size(node.value)
    children = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    return 1 + sum(map(_size, children))


def _render(node, numbers, places, chance):
    is_chosen = next(numbers) in places
    if isinstance(node, Encoded):
        text = node.encode(_render(node.value, numbers, places, chance))
        text = _MARKER.sub(lambda found: _RAW_VALUES[int(found[1])], text[:MAX_INPUT], count=3)
        return _changed_text(text, chance) if is_chosen else text
    if isinstance(node, dict):
        node = {key: _render(value, numbers, places, chance) for key, value in node.items()}
    elif isinstance(node, list):
        node = [_render(value, numbers, places, chance) for value in node]
    return _changed(node, chance) if is_chosen else node


def _changed(node, chance):
    if node and chance.random() < 0.6:
        if isinstance(node, str):
            return _changed_text(node, chance)
        if isinstance(node, list):
            return node * _times(len(repr(node)), chance)
        if isinstance(node, dict):
            gone = chance.choice(list(node))
            renamed = chance.choice(({}, {_changed_text(gone, chance): node[gone]}))
            return {key: value for key, value in node.items() if key != gone} | renamed
    if chance.random() < 0.3:
        return f"RAW_VALUE_{chance.randrange(len(_RAW_VALUES)):02}"
    return chance.choice(_ODD_VALUES)


def _changed_text(text, chance):
    start = chance.randint(0, len(text))
    end = start + chance.choice((0, 1, 1, 4, 30))
    piece = chance.choice(_PIECES)
    match chance.randrange(6):
        case 0:
            return text[:start]
        case 1:
            piece = ""
        case 2:
            piece = text[start:end] or piece
            piece *= _times(len(piece), chance)
        case 3:
            piece *= _times(len(piece), chance)
    return text[:start] + piece + text[end:]


def _times(size, chance):
    """Mostly a few. Now and then enough to show a cost that grows faster than the input."""
    return chance.choices(
        (2, 3, 300 // size + 2, 20_000 // size + 2, MAX_INPUT // 2 // size), (9, 9, 9, 3, 1)
    )[0]
