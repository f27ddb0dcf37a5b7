"""Sets what an install needs against what its subject may do."""

from collections import defaultdict
from collections.abc import Collection
from typing import Protocol

from tokenherd.model.permissions import Missing, Permission, Verdict
from tokenherd.preflight.needs import Grant, Needs
from tokenherd.preflight.risks import risk_warnings

MAX_MISSING = 2_000_000


class Authority(Protocol):
    def allows(self, request: Permission) -> bool: ...

    def holds(self, permission: Permission) -> bool: ...


class Reviewed:
    """What RBAC is known to give, and what the API server's whole chain of authorisers said besides."""

    def __init__(self, rights: Authority) -> None:
        self._rights = rights
        self.allowed: set[Permission] = set()
        self.held: set[Permission] = set()  # Only what RBAC gives can be handed on.

    def allows(self, request: Permission) -> bool:
        return request in self.allowed or self._rights.allows(request)

    def holds(self, permission: Permission) -> bool:
        return permission in self.held or self._rights.holds(permission)


def judge(needs: Needs, authority: Authority) -> Verdict:
    causes = defaultdict[Permission, dict[str, None]](dict)
    for request, because in needs.requests:
        if not authority.allows(request):
            causes[request][because] = None
    warnings, count = [], 0
    for grant in _unwaived(needs, authority):
        lacking = _lacking(grant, authority)
        if (count := count + len(lacking)) > MAX_MISSING:
            raise grant.origin.fault(f"more than {MAX_MISSING:,} permissions are missing up to here")
        for permission in lacking:
            causes[permission][grant.because] = None
        warnings += [grant.warning] if grant.warning else []
    missing = tuple(Missing(*each[:5], tuple(causes[each]), each.url) for each in sorted(causes))
    return Verdict(not missing, missing, (*risk_warnings(missing), *dict.fromkeys(warnings)))


def denied_requests(needs: Needs, authority: Authority) -> Collection[Permission]:
    """Those of which another authoriser's word could change the verdict."""
    requests = {request for request, _ in needs.requests if not authority.allows(request)}
    return requests | {each.waiver for each in _unwaived(needs, authority) if _lacking(each, authority)}


def unheld_permissions(needs: Needs, authority: Authority) -> Collection[Permission]:
    return {permission for each in _unwaived(needs, authority) for permission in _lacking(each, authority)}


def _unwaived(needs: Needs, authority: Authority) -> list[Grant]:
    return [grant for grant in needs.grants if not authority.allows(grant.waiver)]


def _lacking(grant: Grant, authority: Authority) -> list[Permission]:
    if grant.rules is None:
        return [grant.waiver]
    return [permission for permission in grant.permissions() if not authority.holds(permission)]
