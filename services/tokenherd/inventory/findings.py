"""What a search has found, before it is judged."""

import re
from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from tokenherd.diagnose.jwt import Claims
from tokenherd.diagnose.validity import digest
from tokenherd.inventory.decoder import MAX_TOKENS, Decoder
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.secret_keys import TOKEN_FORMS, token_at

_PLAIN_ID = re.compile(r"[A-Za-z0-9][-A-Za-z0-9_.]{0,62}")


def on_cluster(cluster: str | None) -> str:
    return f" on {cluster}" if cluster and cluster != LOCAL else ""


class Location(Struct, frozen=True, order=True, omit_defaults=True):
    kind: str  # Secret, ConfigMap or File.
    namespace: str
    name: str  # Of a file, its path.
    key: str
    cluster: str = ""
    annotation: bool = False  # The key is an annotation's.
    holder: str = ""  # What the object is to its users, such as "Argo CD cluster prod".
    adoptable: bool = False  # `adopt` can replace the token there.

    @property
    def ref(self) -> Ref:
        return Ref(self.cluster, self.kind, self.namespace, self.name)

    def __str__(self) -> str:
        key = self.key and f", {'annotation' if self.annotation else 'key'} {self.key}"
        return f"{self.kind} {self.ref.short}{key}"

    def describe(self, *, with_key: bool = True) -> str:
        """With its cluster and its holder."""
        place = self if with_key else replace(self, key="")
        return f"{place}{on_cluster(self.cluster)}{self.holder and f' ({self.holder})'}"


class Gap(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """Something that could not be read, or was skipped."""

    what: str
    why: str
    cluster: str = ""
    only_risks: bool = False  # It can hide no token, and no token's death.

    def __str__(self) -> str:
        return f"{self.what}{on_cluster(self.cluster)}: {self.why}"


class Found:
    """One token with its copies. It has no `repr` of its fields, since one is the token."""

    __slots__ = ("claims", "delivered", "digest", "locations", "token")

    def __init__(self, token: str, claims: Claims) -> None:
        self.token, self.claims, self.digest = token, claims, digest(token.encode())
        self.locations: list[Location] = []
        self.delivered = False  # By tokenherd.

    @property
    def id(self) -> str:
        if not self.claims.legacy and _PLAIN_ID.fullmatch(self.claims.token_id):
            return self.claims.token_id
        # Before Kubernetes 1.29, a bound token had no jti either.
        return f"{'legacy' if self.claims.legacy else 'sha256'}-{self.digest[:16]}"


class Findings:
    def __init__(self) -> None:
        self.tokens: dict[str, Found] = {}
        self.gaps: list[Gap] = []
        self.searched = {"Secret": 0, "ConfigMap": 0, "File": 0}

    def search(
        self,
        within: Location,
        values: Iterable[tuple[str, bytes]],
        annotations: Mapping[str, str] | None = None,
        max_tokens: int = MAX_TOKENS,
    ) -> list[Found]:
        """Searches one object or file, and returns the tokens in it."""
        decoder, held = Decoder(max_tokens), dict[str, Found]()
        entries = [(key, value, False) for key, value in values]
        entries += ((key, text.encode(), True) for key, text in (annotations or {}).items())
        for key, value, is_annotation in entries:
            tokens, skipped = decoder.search(value)
            if not (tokens or skipped):
                continue
            location = replace(within, key=key, annotation=is_annotation, adoptable=False)
            forms = TOKEN_FORMS if tokens and within.adoptable and not is_annotation else ()
            replaceable = {token_at(value, form) for form in forms}
            self.gaps += (Gap(str(location), why, within.cluster) for why in skipped)
            for token, claims in tokens.items():
                if token not in self.tokens:
                    self.tokens[token] = Found(token, claims)
                held[token] = self.tokens[token]
                held[token].locations.append(replace(location, adoptable=token in replaceable))
        self.searched[within.kind] += 1
        return list(held.values())
