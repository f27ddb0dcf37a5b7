"""Names as people type them: kubectl's KIND/NAME, the NAMESPACE/NAME that tokenherd prints, token ids."""

import re

from tokenherd.model.errors import TokenherdError
from tokenherd.model.events.filter import EventFilter, kind_in_events, owner_kind
from tokenherd.model.kinds import MANAGED_TOKEN, SECRET
from tokenherd.model.refs import LOCAL, Ref, is_dns_label, is_object_name

FORMS = "NAME, NAMESPACE/NAME, KIND/NAME or KIND/NAMESPACE/NAME"
_CREDENTIAL_ID = re.compile(r"JTI=([\w-]+)", re.IGNORECASE)


def parse_owner(text: str, namespace: str | None) -> EventFilter:
    """A first word that is a kind counts as one. `namespace` is for a text that names none."""
    *before, name = parts = text.split("/")
    if len(parts) > 3 or not all(parts):
        raise TokenherdError(f"an owner is {FORMS}")
    kind = before.pop(0) if len(before) == 2 or (before and owner_kind(before[0])) else None
    return EventFilter(kind=kind, namespace=before[0] if before else namespace, name=name)


def is_managed_token_kind(word: str) -> bool:
    return "/" not in word and owner_kind(word) == MANAGED_TOKEN.name


def is_secret_kind(word: str) -> bool:
    return word.lower() in ("secret", "secrets")


def parse_managed_token(text: str, namespace: str | None) -> tuple[str | None, str]:
    """Its namespace, if the text or `-n` gives one, and its name."""
    owner = parse_owner(text, namespace)
    if owner.kind and (kind := kind_in_events(owner.kind)) != MANAGED_TOKEN.name:
        raise TokenherdError(f"this takes a ManagedToken, not a {kind}; `tokenherd status -A` lists them")
    if namespace and owner.namespace != namespace:
        raise TokenherdError(
            f"{text} names the namespace {owner.namespace}, but -n says {namespace}; "
            "a ManagedToken is NAME, NAMESPACE/NAME or mtok/NAME"
        )
    return owner.namespace, owner.name or ""


def parse_secret(text: str, namespace: str | None, default_namespace: str) -> Ref:
    """No error quotes a text that is no name, since it may be a token."""
    *places, name = re.sub(r"\Asecrets?/", "", text, flags=re.IGNORECASE).split("/")
    if len(places) > 1 or not is_object_name(name) or not all(map(is_dns_label, places)):
        raise TokenherdError("a Secret is NAME, NAMESPACE/NAME or secret/NAME, in lower case")
    if namespace and places not in ([], [namespace]):
        raise TokenherdError(f"{text} names the namespace {places[0]}, but -n says {namespace}")
    return Ref(LOCAL, SECRET.name, places[0] if places else namespace or default_namespace, name)


def token_id_in(text: str | None) -> str | None:
    if text is None:
        return None
    token_id, *others = dict.fromkeys([found[1] for found in _CREDENTIAL_ID.finditer(text)] or [text.strip()])
    if others:
        # The line of a TokenRequest has the caller's id, and that of the token that was issued.
        raise TokenherdError(f"that line has several token ids; choose one: {', '.join((token_id, *others))}")
    if not re.fullmatch(r"[\w-]{1,128}", token_id):
        raise TokenherdError(
            "that is no token id, and has no JTI=ID in it; tokenherd check shows a token's id"
        )
    return token_id
