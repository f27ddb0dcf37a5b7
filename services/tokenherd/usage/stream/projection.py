"""The records of TOKENHERD_LAST_USE, and how a batch changes them. Applying one twice changes nothing."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import lru_cache
from ipaddress import IPv6Address, ip_address, ip_network

from msgspec import Struct

from tokenherd.model.events.reasons import Reason
from tokenherd.model.text.names import fingerprint
from tokenherd.model.text.versioned_json import FORMAT
from tokenherd.usage.findings import Replacement
from tokenherd.usage.reading.event import Instant
from tokenherd.usage.stream.batch import Batch, Period, Summed, joined
from tokenherd.usage.uses import Credential, Use

MAX_NETWORKS = 64
MAX_PERIODS = 500
OBSERVED = "observed"  # The key of the one record that is about no token.


class Observed(Struct, frozen=True, kw_only=True):
    v: int = FORMAT
    periods: tuple[Period, ...] = ()

    def with_periods(self, periods: Iterable[Period]) -> "Observed":
        return Observed(periods=tuple(joined((*self.periods, *periods))[-MAX_PERIODS:]))


class Seen(Struct, frozen=True, kw_only=True):
    v: int = FORMAT
    last: Instant
    address: str  # Of the last use.
    networks: tuple[str, ...] = ()
    was_used_replaced: bool = False


class Notice(Struct, frozen=True):
    """A use that is worth an audit event."""

    reason: Reason
    use: Use
    at: datetime
    network: str = ""


def key_of(credential: Credential) -> str:
    """A pod's tokens count as one, since the kubelet replaces them every hour."""
    token_id = "" if credential.pod else credential.token_id
    parts = (credential.namespace, credential.account, token_id, credential.secret, credential.pod)
    return fingerprint(*parts, length=32)


def sums_by_key(batch: Batch) -> dict[str, list[Summed]]:
    found = defaultdict[str, list[Summed]](list)
    for each in sorted(batch.sums, key=lambda each: each.first):
        if each.use.credential.account:
            found[key_of(each.use.credential)].append(each)
    return found


def advance(
    seen: Seen | None, sums: Iterable[Summed], replacements: Mapping[str, Replacement]
) -> tuple[Seen, list[Notice]]:
    notices = []
    for each in sums:
        use, network = each.use, network_of(each.use.address)
        if seen is None:
            seen = Seen(last=each.last, address=use.address)
            notices.append(Notice(Reason.FIRST_USE, use, each.first))
        networks, was_used_replaced = seen.networks, seen.was_used_replaced
        if network and network not in networks:
            if networks:
                notices.append(Notice(Reason.NEW_NETWORK, use, each.first, network))
            networks = (*networks, network)[-MAX_NETWORKS:]
        replaced = replacements.get(use.credential.token_id)
        if replaced and each.last > replaced.at and not was_used_replaced:
            was_used_replaced = True
            notices.append(Notice(Reason.USED_AFTER_REPLACEMENT, use, each.last))
        last, address = max((seen.last, seen.address), (each.last, use.address))
        seen = Seen(last=last, address=address, networks=networks, was_used_replaced=was_used_replaced)
    assert seen
    return seen, [each for each in notices if each.use.credential.is_named]


@lru_cache(maxsize=4096)
def network_of(address: str) -> str:
    """A /24, or in IPv6 a /64. Empty if it is no address."""
    try:
        parsed = ip_address(address)
    except ValueError:
        return ""
    if isinstance(parsed, IPv6Address) and parsed.ipv4_mapped:
        parsed = parsed.ipv4_mapped
    return str(ip_network((parsed.packed, 24 if parsed.version == 4 else 64), strict=False))
