"""Sets what an install needs against what its subject may do."""

from collections import defaultdict
from collections.abc import Collection
from typing import Protocol

from tokenherd.model.permissions import Missing, Permission, Verdict
from tokenherd.model.phrases import some_of
from tokenherd.preflight.needs import Grant, Needs
from tokenherd.preflight.risks import risk_warnings
from tokenherd.preflight.wording import spelled

# A rule multiplies its four lists, so a small file can ask about billions of permissions.
MAX_GRANTED = 2_000_000


class Authority(Protocol):
    def allows(self, request: Permission) -> bool: ...

    def holds(self, permission: Permission) -> bool: ...

    def loses(self, permission: Permission) -> bool: ...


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

    def loses(self, permission: Permission) -> bool:
        return self._rights.loses(permission)


def judge(needs: Needs, authority: Authority, max_granted: int = MAX_GRANTED) -> Verdict:
    causes = defaultdict[Permission, dict[str, None]](dict)
    for request, because in needs.requests:
        if not authority.allows(request):
            causes[request][because] = None
    warnings = []
    for grant in _unwaived(needs, authority, max_granted):
        for permission in _lacking(grant, authority):
            causes[permission][grant.because] = None
        warnings += [grant.warning] if grant.warning else []
    if lost := [spelled(permission) for permission in causes if authority.loses(permission)]:
        warnings.append(f"the manifests overwrite the RBAC that now gives {some_of(lost, 3)}")
    missing = tuple(Missing(*each[:5], tuple(causes[each]), each.url) for each in sorted(causes))
    return Verdict(not missing, missing, (*risk_warnings(missing), *dict.fromkeys(warnings)))


def denied_requests(needs: Needs, authority: Authority) -> Collection[Permission]:
    """Those of which another authoriser's word could change the verdict."""
    requests = {request for request, _ in needs.requests if not authority.allows(request)}
    refused = (grant for grant in _unwaived(needs, authority) if _lacking(grant, authority))
    return requests.union(*(grant.waivers for grant in refused))


def unheld_permissions(needs: Needs, authority: Authority) -> Collection[Permission]:
    return {permission for each in _unwaived(needs, authority) for permission in _lacking(each, authority)}


def _unwaived(needs: Needs, authority: Authority, max_granted: int = MAX_GRANTED) -> list[Grant]:
    grants = [grant for grant in needs.grants if not all(map(authority.allows, grant.waivers))]
    granted = 0
    for grant in grants:
        granted += sum(rule.size() or 1 for rule in grant.rules or ())
        if granted > max_granted:
            raise grant.origin.fault(
                f"with {grant.because}, more than {max_granted:,} permissions are granted"
            )
    return grants


def _lacking(grant: Grant, authority: Authority) -> list[Permission]:
    if grant.rules is None:
        return list(grant.waivers)
    return [permission for permission in grant.permissions() if not authority.holds(permission)]
