"""Which audit events a reader wants."""

import re
from difflib import get_close_matches
from fnmatch import fnmatchcase

from msgspec import Struct

from tokenherd.model.api.selectors import is_label
from tokenherd.model.errors import TokenherdError
from tokenherd.model.events.subjects import escape
from tokenherd.model.events.types import EVENT_TYPES, HOLDER_KINDS, Event, short_type
from tokenherd.model.kinds import ACCOUNT, ADDON, MANAGED_TOKEN, MANAGED_TOKEN_SET, RBAC_DEFINITION
from tokenherd.model.refs import is_dns_label

_WILDCARDS = frozenset("*?[")
_WHOLE_TYPE = re.compile(r"io\.tokenherd\.([a-z]+\.[a-z*]+)\.v(\d+)")
_NAME = re.compile(r"[a-z0-9][-a-z0-9.]{0,252}")
_OWNER_KINDS = (MANAGED_TOKEN, MANAGED_TOKEN_SET, ADDON, RBAC_DEFINITION, ACCOUNT)
_KIND_WORDS = {
    **{word: kind.name for kind in _OWNER_KINDS for word in (kind.name.lower(), kind.plural)},
    "mtok": MANAGED_TOKEN.name,
    "mtokset": MANAGED_TOKEN_SET.name,
    "addon": ADDON.name,
    "mca": ADDON.name,
    "sa": ACCOUNT.name,
}


class EventFilter(Struct, frozen=True, kw_only=True):
    """An event must fit every part that is given. A part that no event can fit is refused."""

    types: tuple[str, ...] = ()  # Any of them: token.issued, token.*, *.deleted, or a whole CloudEvents type.
    namespace: str | None = None  # This and the next two are the owner's.
    kind: str | None = None
    name: str | None = None
    labels: dict[str, str] = {}  # The owner's too, of those that are copied to events.

    def __post_init__(self) -> None:
        for pattern in self.types:
            _check_type(pattern)
        if self.kind is not None and not kind_in_events(self.kind):
            kinds = ", ".join((*(kind.name for kind in _OWNER_KINDS), *HOLDER_KINDS))
            raise TokenherdError(f"no owner is of the kind {self.kind!r}; the kinds are {kinds}")
        if self.namespace and not is_dns_label(self.namespace):
            raise TokenherdError(f"no namespace can be called {self.namespace!r}; name one, or none for all")
        if self.name is not None and not _NAME.fullmatch(self.name):
            # It is not quoted, since it may be a token.
            raise TokenherdError("an owner's name has only lower-case letters, digits, '-' and '.'")
        for key, value in self.labels.items():
            if not is_label(key, value):
                raise TokenherdError(f"no owner can have the label {f'{key}={value}'!r}")

    def matches(self, event: Event) -> bool:
        owner = event.data.owner
        return (
            (not self.types or any(_is_of_type(event.what, pattern) for pattern in self.types))
            and self.namespace in (None, owner.namespace)
            and (self.kind is None or kind_in_events(self.kind) == owner.kind)
            and self.name in (None, owner.name)
            and self.labels.items() <= (event.data.owner_labels or {}).items()
        )

    @property
    def subject(self) -> str:
        """One subject that covers all matches, since NATS 2.9 takes no more for a consumer."""
        halves = [_spelled_out(pattern).split(".")[:2] for pattern in self.types]
        noun, verb = (_the_only({each[half] for each in halves}) for half in (0, 1))
        parts = (noun, verb, None, self.namespace, self.kind and kind_in_events(self.kind).lower(), self.name)
        return ".".join(("tokenherd.audit", *("*" if part is None else escape(part) for part in parts)))


def owner_kind(word: str) -> str:
    """The kind that kubectl would take the word for, as `mtok` or `managedtokens.tokenherd.io`. Or empty."""
    short = word.lower().partition(".")[0]
    return _KIND_WORDS.get(short) or _KIND_WORDS.get(short.removesuffix("s"), "")


def kind_in_events(word: str) -> str:
    """Likewise, but the scanner's holders count too."""
    holders = {"cm": "ConfigMap"} | {kind.lower(): kind for kind in HOLDER_KINDS}
    return owner_kind(word) or holders.get(word.lower().removesuffix("s"), "")


def _check_type(pattern: str) -> None:
    if any(_is_of_type(what, pattern) for what in EVENT_TYPES):
        return
    # The whole type is how to ask for one of a later release, unless it looks like a typo.
    whole = _WHOLE_TYPE.fullmatch(pattern)
    if whole and (whole[1] in EVENT_TYPES or not get_close_matches(whole[1], EVENT_TYPES, cutoff=0.9)):
        return
    nearest = get_close_matches(short_type(pattern.lower()), EVENT_TYPES, n=1, cutoff=0.8)
    hint = f"did you mean {nearest[0]}?" if nearest else f"the types are {', '.join(EVENT_TYPES)}"
    raise TokenherdError(f"the type {pattern!r} fits no event; {hint}")


def _is_of_type(what: str, pattern: str) -> bool:
    return fnmatchcase(what, _spelled_out(pattern))


def _spelled_out(pattern: str) -> str:
    """A noun alone stands for all of its verbs."""
    short = short_type(pattern.lower())
    return short if "." in short else f"{short}.*"


def _the_only(words: set[str]) -> str | None:
    return next((word for word in words if len(words) == 1 and _WILDCARDS.isdisjoint(word)), None)
