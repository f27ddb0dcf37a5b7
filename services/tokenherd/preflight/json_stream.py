"""One JSON value, or several in a row as jq prints them."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from tokenherd.preflight.documents import MAX_DEPTH, TOO_DEEP, Document, Origin

_VISIBLE = re.compile(r"\S")
# Numbers stay text, as they do in YAML.
_decoder = json.JSONDecoder(parse_int=str, parse_float=str)


def json_documents(file: str, text: str) -> Iterator[Document]:
    origin, counted, end = Origin(file, 0, 1), 0, 0
    while start := _VISIBLE.search(text, end):
        origin = Origin(file, origin.document + 1, origin.line + text.count("\n", counted, start.start()))
        counted = start.start()
        try:
            content, end = _decoder.raw_decode(text, counted)
        except json.JSONDecodeError as error:
            raise origin._replace(line=error.lineno).fault(f"invalid JSON: {error.msg}") from None
        except RecursionError:
            raise origin.fault(TOO_DEEP) from None
        if _is_too_deep(content):
            raise origin.fault(TOO_DEEP)
        try:
            msgspec.json.encode(content)
        except UnicodeEncodeError:
            raise origin.fault("invalid JSON: a \\u escape is half of a character") from None
        yield Document(origin, content, {})


def _is_too_deep(content: Any) -> bool:
    level = [content] if isinstance(content, dict | list) else []
    for _ in range(MAX_DEPTH):
        if not level:
            break
        children = (child for each in level for child in (each.values() if type(each) is dict else each))
        level = [child for child in children if type(child) in (dict, list)]
    return bool(level)
