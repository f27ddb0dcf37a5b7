"""Which audit events a reader wants."""

from fnmatch import fnmatchcase

from msgspec import Struct

from tokenherd.model.events import Event, short_type
from tokenherd.model.subjects import escape

_WILDCARDS = frozenset("*?[")


class Selection(Struct, frozen=True, kw_only=True):
    """An event must fit every part that is given."""

    types: tuple[str, ...] = ()  # Any of them: token.issued, token.*, *.deleted, or a whole CloudEvents type.
    namespace: str | None = None  # This and the next two are the owner's.
    kind: str | None = None
    name: str | None = None

    def matches(self, event: Event) -> bool:
        owner = event.data.owner
        return (
            (not self.types or any(is_of_type(event.what, pattern) for pattern in self.types))
            and self.namespace in (None, owner.namespace)
            and (self.kind is None or self.kind.lower() == owner.kind.lower())
            and self.name in (None, owner.name)
        )

    @property
    def subject(self) -> str:
        """One subject that covers all matches, since NATS 2.9 takes no more for a consumer."""
        halves = [_spelled_out(pattern).split(".")[:2] for pattern in self.types]
        noun, verb = (_the_only({each[half] for each in halves}) for half in (0, 1))
        parts = (noun, verb, None, self.namespace, self.kind and self.kind.lower(), self.name)
        return ".".join(("tokenherd.audit", *("*" if part is None else escape(part) for part in parts)))


def is_of_type(what: str, pattern: str) -> bool:
    return fnmatchcase(what, _spelled_out(pattern))


def _spelled_out(pattern: str) -> str:
    """A noun alone stands for all of its verbs."""
    short = short_type(pattern.lower())
    return short if "." in short else f"{short}.*"


def _the_only(words: set[str]) -> str | None:
    return next((word for word in words if len(words) == 1 and _WILDCARDS.isdisjoint(word)), None)
