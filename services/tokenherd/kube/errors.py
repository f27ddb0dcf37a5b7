"""The two ways in which a request fails: the server said no, or it said nothing."""

from http.client import responses
from typing import Self

import msgspec
from msgspec import Struct

from tokenherd.kube.redaction import redact
from tokenherd.model.errors import TokenherdError


class KubeError(TokenherdError):
    """A request to an API server failed."""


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
        is_status: bool = False,
    ) -> None:
        super().__init__(status, reason, message)
        self.status = status
        self.reason = reason
        self.message = message
        self.causes = causes
        self.details_kind = details_kind
        self.details_name = details_name
        # False for a proxy's error page or a path that is not served: such a 404 says nothing of an object.
        self.is_status = is_status

    def __str__(self) -> str:
        return f"{' '.join(self.message.split())} ({f'{self.status} {self.reason}'.strip()})"

    @classmethod
    def from_status(cls, http_status: int, body: bytes) -> Self:
        try:
            status = _decode_status(body)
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
            is_status=True,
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


_decode_status = msgspec.json.Decoder(_Status).decode
