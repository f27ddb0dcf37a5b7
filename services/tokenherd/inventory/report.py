"""The result of a scan, as `-o json` prints it."""

from typing import Literal

from msgspec import Struct, field

from tokenherd.diagnose.jwt import Named
from tokenherd.inventory.findings import Gap, Location
from tokenherd.model.last_use import NOT_OBSERVED, LastUse
from tokenherd.preflight.report.dangerous import Risk

State = Literal["alive", "dead", "foreign", "unknown"]

CANNOT_SEE = (
    "tokens outside what was searched, such as in CI settings, vaults, git history and on laptops",
    "tokens in pods' volumes, in workloads' environment variables and in custom resources",
    "tokens that are encrypted, or packed in another way than base64 and gzip",
    "tokens that were minted and never stored, since Kubernetes keeps no list of them",
)


class Token(Struct, frozen=True, kw_only=True, rename="camel"):
    """A judged token. It does not hold the token."""

    token_id: str = field(name="tokenID")
    state: State
    reason: str  # One of `check`'s.
    message: str
    account: Named
    cluster: str | None  # The one that it was judged on.
    issuer: str
    audiences: tuple[str, ...]
    legacy: bool
    bound_to: Named | None  # For a legacy token, its own Secret.
    expires_at: str | None
    last_used: str | None  # The later of `use` and the day that the API server noted on a legacy token.
    use: LastUse = NOT_OBSERVED  # By the audit log.
    risks: tuple[Risk, ...] = ()
    risks_known: bool = False
    managed: bool  # tokenherd issued or delivered it.
    found_in: tuple[Location, ...]
    advice: str = ""

    @property
    def copies(self) -> list[Location]:
        """All its places but the Secret that keeps a legacy token alive."""
        own = self.bound_to.on(self.cluster) if self.legacy and self.bound_to and self.cluster else None
        return [each for each in self.found_in if each.ref != own]


class Report(Struct, frozen=True, kw_only=True, rename="camel"):
    tokens: list[Token]  # The worst first.
    complete: bool  # Nothing was skipped.
    skipped: list[Gap]
    scope: list[str]  # Where it searched, in words.
    searched: dict[str, int]  # How many objects of each kind.
    scanned_at: str
    cannot_see: tuple[str, ...] = CANNOT_SEE
