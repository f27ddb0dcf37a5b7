"""One pure module for each API that can ask for accounts, grants and tokens."""

from collections.abc import Iterable

from tokenherd.model.errors import TokenherdError
from tokenherd.planning.wanted import Source
from tokenherd.sources import managedtoken

_ALL: tuple[Source, ...] = (managedtoken,)
SOURCES = {source.NAME: source for source in _ALL}


def enabled(names: Iterable[str]) -> dict[str, Source]:
    """The named sources, by the kind of their owners."""
    try:
        return {SOURCES[name].KIND.name: SOURCES[name] for name in names}
    except KeyError as error:
        raise TokenherdError(f"unknown source {error}: choose from {', '.join(SOURCES)}") from None
