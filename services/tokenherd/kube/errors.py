"""How a request fails, and what may be repeated of the server's message."""

import re
from http.client import responses
from typing import Self

import msgspec
from msgspec import Struct

from tokenherd.model.errors import TokenherdError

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


class KubeError(TokenherdError):
    """A request to an API server failed."""

    @property
    def is_forbidden(self) -> bool:
        return isinstance(self, ApiError) and self.status == 403


class Unreachable(KubeError):
    """No answer came. A write that raises this may or may not have been applied."""


class Untrusted(Unreachable):
    """The server answered with a certificate that the CA or the host name does not fit."""


class ApiError(KubeError):
    """The answer was not 2xx."""

    def __init__(
        self,
        status: int,
        reason: str,
        message: str,
        *,
        causes: tuple[str, ...] = (),
        details_kind: str = "",
        details_name: str = "",
    ) -> None:
        super().__init__(status, reason, message)
        self.status = status
        self.reason = reason
        self.message = message
        self.causes = causes
        self.details_kind = details_kind
        # Empty for a proxy's error page or a path that is not served: such a 404 says nothing of an object.
        self.details_name = details_name

    def __str__(self) -> str:
        return f"{' '.join(self.message.split())} ({f'{self.status} {self.reason}'.strip()})"

    @classmethod
    def from_status(cls, http_status: int, body: bytes) -> Self:
        try:
            status = msgspec.json.decode(body, type=_Status)
        except (msgspec.DecodeError, UnicodeDecodeError):
            status = _Status()
        if status.kind != "Status":
            # The body is left out: a proxy's error page can echo the request's headers.
            phrase = responses.get(http_status, "an unknown status")
            return cls(http_status, "", f"the server, or a proxy before it, answered: {phrase}")
        details = status.details or _Details()
        return cls(
            http_status,
            redact(status.reason),  # A webhook chooses this too.
            redact(status.message),
            causes=tuple(cause.reason for cause in details.causes or ()),
            details_kind=details.kind,
            details_name=details.name,
        )


class _Cause(Struct):
    reason: str = ""


class _Details(Struct):
    kind: str = ""
    name: str = ""
    causes: list[_Cause] | None = None


class _Status(Struct):
    kind: str = ""
    reason: str = ""
    message: str = ""
    details: _Details | None = None


def redact(message: str) -> str:
    """Takes Secret data out of a server's message.

    An admission webhook or policy can quote the Secret that it refuses, old or new, in any encoding and cut
    off anywhere. We may never have seen those bytes, so they are recognised by their form. A quoted object is
    cut off whole, so the message stays the same from one token to the next.
    """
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
