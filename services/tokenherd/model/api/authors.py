"""The annotations that say who asked for a spec, a rotation or a revocation, and why.

Each begins with what it is about: the spec's generation, or the request's value. So one that is left behind
says nothing of a later change.
"""

from collections.abc import Mapping

from msgspec import Struct

from tokenherd.model.events.types import Author
from tokenherd.model.kinds import AUTHOR, REQUESTS
from tokenherd.model.text import versioned_json
from tokenherd.model.text.names import fingerprint

SPEC = "spec"  # Beside the annotations in REQUESTS, the other thing that has an author.
AUTHOR_KEYS = {SPEC: AUTHOR} | {request: f"{request}-author" for request in REQUESTS}
SEPARATOR = ": "
MAX_REASON = 1000


class Authorship(Struct, frozen=True, omit_defaults=True):
    v: int
    author: Author
    # The version of the webhook's configuration. A record that was written while the webhook was off cannot
    # name the version that it gets when it is turned on.
    webhook: str
    reason: str = ""  # A digest, so that no one else can put words in the author's mouth.

    def as_annotation(self, about: str) -> str:
        return about + SEPARATOR + versioned_json.dump(self)


def authorship_in(annotations: Mapping[str, str], part: str, about: str) -> Authorship | None:
    """What the annotations claim. Anyone may have written them while the webhook was off."""
    record = versioned_json.load(_text_about(annotations.get(AUTHOR_KEYS[part], ""), about), Authorship)
    return record if record and record.reason == reason_digest(annotations, part) else None


def reason_key(request: str) -> str:
    return f"{request}-reason"


def reason_in(annotations: Mapping[str, str], request: str) -> str:
    return _text_about(annotations.get(reason_key(request), ""), annotations.get(request, ""))[:MAX_REASON]


def reason_digest(annotations: Mapping[str, str], part: str) -> str:
    reason = "" if part == SPEC else reason_in(annotations, part)
    return reason and fingerprint(reason, length=32)


def _text_about(annotation: str, about: str) -> str:
    prefix = about + SEPARATOR
    return annotation.removeprefix(prefix) if about and annotation.startswith(prefix) else ""
