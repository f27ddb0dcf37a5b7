"""Finds ServiceAccount tokens in bytes, through any nesting of base64, gzip, JSON and YAML.

It parses no document, so it also reads templates, scripts and broken files. JSON and YAML can hide a
token only by escaping or wrapping it, and both are undone wherever they occur.
"""

import binascii
import codecs
import re
import string
import zlib
from collections.abc import Iterator

from tokenherd.diagnose.jwt import Claims, read_claims
from tokenherd.model.refs import is_dns_label, is_object_name

MAX_DEPTH = 16  # Layers of base64 and gzip.
MAX_UNPACKED = 32 * 2**20  # Of one gzip stream.
MAX_DECODED = 128 * 2**20  # Of all layers of one object or file, besides 16 times its own size.
MAX_TOKENS = 1000  # In one object.

_CHUNK = 2**20
_LEAST_COST = 1024  # So that many small layers count too.
_GZIP = b"\x1f\x8b\x08"
_URL_ALPHABET = (string.ascii_letters + string.digits + "-_").encode()
_TO_STANDARD = bytes.maketrans(b"-_", b"+/")
# With every base64 digit turned into one letter, `find` locates a run far faster than a pattern does.
_TO_MASK = bytes(ord("a" if byte in _URL_ALPHABET + b"+/" else " ") for byte in range(256))
_SHORTEST_LINE = b"a" * 40
_SHORTEST_RUN = 128  # No token is shorter, even compressed.
_WRAPPED = re.compile(rb"((?:[\w+/-]{40,199}+\s++)++)([\w+/-]{0,199}+={0,2}+(?![\w+/:.-]))?")
# It starts at the payload: a search from the header would be quadratic in "eyJeyJeyJ...".
_AFTER_HEADER = re.compile(rb"\.eyJ(?=([\w-]{100,16384}+\.[\w-]{1,2048}+))")
_CONTINUED_LINE = re.compile(rb"\\\r?\n[ \t]*")
_CHARACTER = re.compile(rb"\\(?:u00|x)([0-7][0-9A-Fa-f])")
_ESCAPES = ((b"\\n", b"\n"), (b"\\r", b"\r"), (b"\\t", b"\t"), (b"\\/", b"/"), (b"\\ ", b" "))


class _LimitReached(Exception):
    pass


class Decoder:
    """For the values of one object or file, which share its limits."""

    def __init__(self, max_tokens: int = MAX_TOKENS) -> None:
        self._bytes_left, self._max_tokens = MAX_DECODED, max_tokens
        self._seen: dict[str, Claims] = {}

    def search(self, value: bytes) -> tuple[dict[str, Claims], list[str]]:
        """The tokens in it, and why any part of it was skipped."""
        self._found: dict[str, Claims] = {}
        self._skipped: dict[str, None] = {}
        self._bytes_left = max(self._bytes_left, 0) + 16 * len(value)
        try:
            self._search(value, 0)
        except _LimitReached as limit:
            self._skipped[str(limit)] = None
        return self._found, list(self._skipped)

    def _search(self, data: bytes, depth: int) -> None:
        if len(data) < _SHORTEST_RUN and _GZIP not in data:
            return
        for layer in self._layers(data):
            if depth == MAX_DEPTH:
                self._skipped[f"it is encoded more than {MAX_DEPTH} layers deep"] = None
                return
            self._spend(len(layer))
            self._search(layer, depth + 1)

    def _layers(self, data: bytes) -> Iterator[bytes]:
        """Notes the tokens that are in plain sight, and yields what is encoded."""
        text = self._without_tokens(self._unescaped(data))
        start = data.find(_GZIP)
        while start >= 0:
            yield self._gunzip(memoryview(data)[start:], is_certain=start == 0)
            start = data.find(_GZIP, start + 1)
        for run in _base64_runs(text):
            digits = run.translate(_TO_STANDARD, b"=")
            # An odd length means that the padding was left out, or that other text touches it.
            for offset in range(4 if len(run) % 4 else 1):
                end = len(digits) - ((len(digits) - offset) % 4 == 1)
                yield binascii.a2b_base64(digits[offset:end] + b"==")

    def _unescaped(self, text: bytes) -> bytes:
        if text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            text = text.decode("utf-16", "replace").encode()
        for _ in range(MAX_DEPTH + 1):
            if not (escapes := text.count(b"\\")):
                return text
            self._spend(len(text) // 4 + 16 * escapes)
            if len(plain := _unescape(text)) == len(text):
                return text
            text = plain
        self._skipped[f"it is escaped more than {MAX_DEPTH} layers deep"] = None
        return text

    def _without_tokens(self, text: bytes) -> bytes:
        rest, position = [], 0
        for match in _AFTER_HEADER.finditer(text):
            self._spend(0)
            before = text[max(match.start() - 512, 0) : match.start()]
            word = before[len(before.rstrip(_URL_ALPHABET)) :]
            for start in {word.find(b"eyJ"), word.rfind(b"eyJ")} - {-1}:
                begins = match.start() - len(word) + start
                if self._note(text[begins : match.end(1)].decode()):
                    rest.append(text[position:begins])
                    position = match.end(1)
                    break
        return b" ".join((*rest, text[position:])) if rest else text

    def _note(self, token: str) -> bool:
        claims = self._seen.get(token) or read_claims(token)
        if not (claims and _names_real_objects(claims)):
            return False
        if token not in self._seen and len(self._seen) == self._max_tokens:
            raise _LimitReached(f"it holds more than {self._max_tokens:,} tokens")
        self._seen[token] = self._found[token] = claims
        return True

    def _gunzip(self, packed: memoryview, *, is_certain: bool) -> bytes:
        """A large stream is measured before it is kept, so that a bomb takes no memory."""
        size, first = 0, b""
        for chunk in self._inflate(packed, is_certain=is_certain):
            size, first = size + len(chunk), first or chunk
            if size > MAX_UNPACKED:
                self._skipped[f"it unpacks to more than {MAX_UNPACKED >> 20} MiB"] = None
                return b""
        return first if size == len(first) else b"".join(self._inflate(packed, is_certain=False))

    def _inflate(self, packed: memoryview, *, is_certain: bool) -> Iterator[bytes]:
        stream, position, step = zlib.decompressobj(wbits=31), 0, 2**16
        try:
            while not stream.eof:
                if not (pending := stream.unconsumed_tail):
                    pending, position = bytes(packed[position : position + step]), position + step
                chunk = stream.decompress(pending, _CHUNK)
                if not (chunk or pending):
                    break
                self._spend(max(len(chunk), len(pending)) // 4)
                yield chunk
        except zlib.error:
            pass
        # Anywhere but at the start, those three bytes may be chance.
        if is_certain and not stream.eof:
            self._skipped["its gzip stream is damaged"] = None

    def _spend(self, size: int) -> None:
        self._bytes_left -= max(size, _LEAST_COST)
        if self._bytes_left < 0:
            raise _LimitReached(f"its layers decode to more than {MAX_DECODED >> 20} MiB")


def _names_real_objects(claims: Claims) -> bool:
    """Anyone can write claims, and these go into paths and events."""
    named = [each for each in (claims.account, claims.bound_to) if each]
    return (
        claims.account is not None
        and is_dns_label(claims.account.namespace)
        and all(is_object_name(each.name) and len(each.uid) <= 64 for each in named)
    )


def _unescape(text: bytes) -> bytes:
    """One level of the escapes of JSON and of YAML's double quotes."""
    text = _CONTINUED_LINE.sub(b"", text.replace(b"\xff", b" ").replace(b"\\\\", b"\xff"))
    for escape, character in _ESCAPES:
        text = text.replace(escape, character)
    return _CHARACTER.sub(lambda match: binascii.a2b_hex(match[1]), text).replace(b"\xff", b"\\")


def _base64_runs(text: bytes) -> Iterator[bytes]:
    """Each with its padding, and with its lines joined."""
    mask, position = text.translate(_TO_MASK) + b" ", 0
    while (start := mask.find(_SHORTEST_LINE, position)) >= 0:
        end = mask.find(b" ", start)
        if end - start < 200 and (wrapped := _WRAPPED.match(text, start)):
            run, last, position = b"".join(wrapped[1].split()), wrapped[2], wrapped.end(1)
            # What follows the full lines may as well be the next word of the document.
            if last and (len(run) + len(last)) % 4 == 0:
                run, position = run + last, wrapped.end()
        else:
            position = end + text.startswith(b"=", end) + text.startswith(b"==", end)
            run = text[start:position]
        if len(run) >= _SHORTEST_RUN:
            yield run
