"""What an administrator allows a ManagedToken to ask for."""

from typing import TYPE_CHECKING

from msgspec import Struct

from tokenherd.model.text.times import parse_duration

if TYPE_CHECKING:  # Every command imports this file, and the spec's model is slow to import.
    from tokenherd.model.api.managedtoken import Spec

MAX_LIFETIME = "TOKENHERD_MAX_LIFETIME"
ALLOW_LEGACY_TOKENS = "TOKENHERD_ALLOW_LEGACY_TOKENS"
ALLOW_OTHER_AUDIENCES = "TOKENHERD_ALLOW_OTHER_AUDIENCES"
ALLOW_NO_END_DATE = "TOKENHERD_ALLOW_NO_END_DATE"


class TenantLimits(Struct, frozen=True):
    max_lifetime: str = ""  # As a spec's lifetime is written. Empty: no limit.
    legacy_tokens: bool = True
    other_audiences: bool = True
    no_end_date: bool = True
    exempt_namespaces: tuple[str, ...] = ()

    def exceeded_by(self, spec: "Spec", namespace: str) -> dict[str, str]:
        """A sentence for each limit that the spec is past, by the limit's name."""
        if namespace in self.exempt_namespaces:
            return {}
        token, past = spec.token, {}
        if self.max_lifetime and parse_duration(token.lifetime) > parse_duration(self.max_lifetime):
            past[MAX_LIFETIME] = f"spec.token.lifetime is {token.lifetime}", self.max_lifetime
        if token.legacy and not self.legacy_tokens:
            past[ALLOW_LEGACY_TOKENS] = "spec.token.legacy is set", "false"
        if token.audiences and not self.other_audiences:
            past[ALLOW_OTHER_AUDIENCES] = "spec.token.audiences is set", "false"
        if not (spec.expires_at or self.no_end_date):
            past[ALLOW_NO_END_DATE] = "spec.expiresAt is not set", "false"
        return {
            name: f"{what}, which is past the limit {name}={limit}." for name, (what, limit) in past.items()
        }
