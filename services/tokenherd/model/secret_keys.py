"""The forms that a key of a Secret can have, and finding and replacing the token in each."""

import base64
import re
from collections.abc import Mapping
from typing import Any, Literal

from tokenherd.model.text.yaml import InvalidInput, Reader

Form = Literal["token", "kubeconfig", "argocd", "ca", "server", "expiration"]
TOKEN_FORMS: tuple[Form, ...] = ("token", "kubeconfig", "argocd")
Keys = Mapping[str, Form]
Encoded = Mapping[str, str | None]  # A Secret's `data`, in base64.

MOST_VALUES = 20_000  # In one kubeconfig. A context with its cluster and user has about 30.
# Long enough that the same text elsewhere in the value is the same token.
_TOKEN = re.compile(r"[-\w.~+/=:]{16,}", re.ASCII)


def token_at(content: bytes, form: Form) -> str:
    """Empty if there is none, or if it is escaped or wrapped, and so cannot be replaced as text."""
    if form == "token":
        token: Any = content.decode(errors="replace").strip().removeprefix("Bearer ")
    elif form == "argocd":
        # Go's JSON decoder ignores the case of keys.
        token = {key.lower(): value for key, value in _mapping_in(content).items()}.get("bearertoken")
    else:
        token = _kubeconfig_token(_mapping_in(content)) if form == "kubeconfig" else None
    return token if isinstance(token, str) and _TOKEN.fullmatch(token) and token.encode() in content else ""


def tokens_at(data: Encoded, keys: Keys) -> dict[str, str]:
    """For each key whose form has a token."""
    return {key: token_at(_decoded(data, key), form) for key, form in keys.items() if form in TOKEN_FORMS}


def with_token(data: Encoded, keys: Keys, token: str) -> dict[str, str] | None:
    """Those keys, with every byte but the token's as it was. None if one of them has no token."""
    old = tokens_at(data, keys)
    if not all(old.values()):
        return None
    return {
        key: base64.b64encode(_decoded(data, key).replace(old[key].encode(), token.encode())).decode()
        for key in old
    }


def _decoded(data: Encoded, key: str) -> bytes:
    return base64.b64decode(data.get(key) or "")


def _mapping_in(content: bytes) -> dict[str, Any]:
    try:
        first = next(Reader(max_values=MOST_VALUES).documents(content, ""), None)
    except InvalidInput:
        return {}
    return first.content if first and isinstance(first.content, dict) else {}


def _kubeconfig_token(config: dict[str, Any]) -> Any:
    """Its only token, or else the current context's."""
    tokens = {name: str(user["token"]) for name, user in _named(config, "user").items() if user.get("token")}
    if len(set(tokens.values())) == 1:
        return next(iter(tokens.values()))
    context = _named(config, "context").get(str(config.get("current-context")), {})
    return tokens.get(str(context.get("user")))


def _named(config: dict[str, Any], part: str) -> dict[str, dict[str, Any]]:
    entries = config.get(f"{part}s")
    return {
        str(entry.get("name")): entry[part]
        for entry in (entries if isinstance(entries, list) else ())
        if isinstance(entry, dict) and isinstance(entry.get(part), dict)
    }
