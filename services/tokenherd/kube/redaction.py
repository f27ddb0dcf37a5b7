"""Taking Secret data out of a server's message.

An admission webhook or policy can quote the Secret that it refuses, old or new, in any encoding and cut off
anywhere. We may never have held those bytes, so they are recognised by their look.
"""

import re

MAX_MESSAGE = 4096
HIDDEN = "(not shown)"

# When a patch does not decode, the server quotes the whole patched object, and then gives the cause.
_QUOTED_PATCH = re.compile(r'(?<=patch: Invalid value: )"(?:[^"\\]|\\.)*"')
# A Secret's data in JSON, YAML, Go or Python. Short values that others added look like nothing special.
_DATA_FIELD = re.compile(
    r"""\b(?:string)?data\\*["']?[ \t]*[:=][ \t]*(?:\{|map\[|\r?\n|\\n)""", re.IGNORECASE
)
_OBJECT_START = re.compile(r"\{|\bmap\[")
_BYTES = re.compile(r"\b(?:(?:0x[0-9a-f]{1,2}|[0-9a-f]{2}|\d{3})[ ,]+){8,}\w{0,4}", re.IGNORECASE)
_HEX = re.compile(r"(?:65794a|5a586c4b|[0-9a-f]{65})[0-9a-f]*", re.IGNORECASE)  # A SHA-256 has 64 digits.
# Base64 in either alphabet or a JWT, with the lines that it was wrapped onto.
_ENCODED = re.compile(r"[\w+/=.-]{8,}(?:(?:\r?\n|\\n) *[\w+/=.-]++(?!:))*", re.ASCII)
_JWT_STARTS = ("eyJ", "ZXlK")  # Plain, and in base64.
_WORD = re.compile(r"[a-z]{3,}")


def redact(message: str) -> str:
    """A quoted object is cut off whole, so the message stays the same from one token to the next."""
    text = _QUOTED_PATCH.sub(HIDDEN, message)
    if len(text) > MAX_MESSAGE:
        text = text[:MAX_MESSAGE].rpartition(" ")[0] + " …"
    masked = _ENCODED.sub(_mask, _BYTES.sub(HIDDEN, _HEX.sub(HIDDEN, text)))
    cuts = [found.start() for found in _DATA_FIELD.finditer(masked)]
    start = _OBJECT_START.search(masked)
    if start and (cuts or HIDDEN in masked[start.start() :]):
        cuts.append(start.start())
    return masked[: min(cuts)] + HIDDEN if cuts else masked


def _mask(found: re.Match[str]) -> str:
    lines = re.split(r"(\r?\n *|\\n *)", found[0])
    first = next((number for number, line in enumerate(lines) if _looks_encoded(line)), None)
    return found[0] if first is None else "".join(lines[:first]) + HIDDEN


def _looks_encoded(run: str) -> bool:
    """Kubernetes names have no capitals, and field and kind names are mostly words."""
    if any(start in run for start in _JWT_STARTS):
        return True
    return any(
        len(part) >= 16
        and sum(map(str.isupper, part)) >= 3
        and not part.isupper()
        and sum(map(len, _WORD.findall(part))) < 0.55 * len(part)
        for part in run.split(".")
    )
