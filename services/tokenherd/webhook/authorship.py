"""Recording a write's author in its annotations, and seeing that nobody else did. It does no I/O."""

from collections.abc import Iterator
from itertools import accumulate

from tokenherd.model.api.authors import AUTHOR_KEYS, SPEC, Authorship, authorship_in, reason_digest
from tokenherd.model.events.types import Author
from tokenherd.model.kinds import REQUESTS
from tokenherd.model.text import versioned_json
from tokenherd.webhook.review import Request

MAX_GROUPS_TEXT = 4096  # Characters. An author goes into each event, and a directory can give hundreds.
_ROOM_FOR_ANNOTATIONS = 256 * 1024  # The API server's limit.


def with_authors(request: Request, webhook: str) -> dict[str, str]:
    """The object's annotations as they must be stored, whatever the client put in those of the authors."""
    given, before = request.object.annotations, request.old_object.annotations if request.old_object else {}
    annotations = {key: text for key, text in given.items() if key not in AUTHOR_KEYS.values()}
    annotations |= {key: before[key] for key in AUTHOR_KEYS.values() if key in before}
    for part, about in _changes(request):
        annotations.pop(AUTHOR_KEYS[part], None)
        if about:
            record = Authorship(versioned_json.FORMAT, _author(request), webhook, reason_digest(given, part))
            annotations[AUTHOR_KEYS[part]] = record.as_annotation(about)
    size = sum(len(key) + len(text.encode()) for key, text in annotations.items())
    if size > _ROOM_FOR_ANNOTATIONS and not request.asks_for_something:
        # Or a tenant could fill the annotations, and so keep anyone from disabling the object.
        annotations.pop(AUTHOR_KEYS[SPEC], None)
    return annotations


def has_true_authors(request: Request) -> bool:
    """False if the API server skipped the recording, or a later webhook changed its result."""
    given = request.object.annotations
    # The version is taken as it stands. It can vouch only for a record that is true in all else.
    claimed = (authorship_in(given, part, about) for part, about in _changes(request))
    return given == with_authors(request, next((each.webhook for each in claimed if each), ""))


def _changes(request: Request) -> Iterator[tuple[str, str]]:
    """Each part that this write changes, with the generation or value that it gives it."""
    new, old = request.object, request.old_object
    if old is None or new.spec != old.spec:
        yield SPEC, str(old.metadata.generation + 1 if old else 1)
    for part in REQUESTS:
        now, before = (
            (annotations.get(part, ""), reason_digest(annotations, part))
            for annotations in (new.annotations, old.annotations if old else {})
        )
        if now != before:
            yield part, now[0]


def _author(request: Request) -> Author:
    user = request.user_info
    fitting = sum(size <= MAX_GROUPS_TEXT for size in accumulate(map(len, user.groups)))
    return Author(user.username, user.uid, user.groups[:fitting])
