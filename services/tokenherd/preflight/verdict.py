"""Sets what an install needs against what its subject may do."""

from collections import defaultdict
from collections.abc import Collection
from typing import Protocol

from tokenherd.model.permissions import Missing, Permission, Verdict
from tokenherd.preflight.limits import COMMAND, MAX_WORD, Limits
from tokenherd.preflight.needs import Grant, Needs
from tokenherd.preflight.risks import risk_warnings
from tokenherd.preflight.wording import spelled_some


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


def judge(needs: Needs, authority: Authority, limits: Limits = COMMAND) -> Verdict:
    causes = defaultdict[Permission, dict[str, None]](dict)
    for request, because in needs.requests:
        if not authority.allows(request):
            causes[request][because] = None
    warnings = list(needs.warnings)
    for grant in _unwaived(needs, authority, limits):
        for permission in _lacking(grant, authority):
            causes[permission][grant.because] = None
        warnings += [grant.warning] if grant.warning else []
    if lost := [permission for permission in causes if authority.loses(permission)]:
        warnings.append(f"the manifests overwrite the RBAC that now gives {spelled_some(lost, 3)}")
    missing = tuple(Missing(*each[:5], tuple(causes[each]), each.url) for each in sorted(causes))
    return Verdict(not missing, missing, (*risk_warnings(missing), *dict.fromkeys(warnings)))


def denied_requests(needs: Needs, authority: Authority) -> Collection[Permission]:
    """Those of which another authoriser's word could change the verdict."""
    requests = {request for request, _ in needs.requests if not authority.allows(request)}
    refused = (grant for grant in _unwaived(needs, authority) if _lacking(grant, authority))
    return requests.union(*(grant.waivers for grant in refused))


def unheld_permissions(needs: Needs, authority: Authority) -> Collection[Permission]:
    return {permission for each in _unwaived(needs, authority) for permission in _lacking(each, authority)}


def _unwaived(needs: Needs, authority: Authority, limits: Limits = COMMAND) -> list[Grant]:
    grants = [grant for grant in needs.grants if not all(map(authority.allows, grant.waivers))]
    granted = 0
    for grant in grants:
        for rule in grant.rules or ():
            words = rule.words()
            granted += max(rule.size(), len(words) // 4, 1)  # An invalid rule may grant nothing, and be long.
            if granted > limits.granted:
                problem = f"more than {limits.granted:,} permissions are granted"
                raise grant.origin.fault(f"with {grant.because}, {problem}")
            if max(map(len, words), default=0) > MAX_WORD:
                raise grant.origin.fault(
                    f"a rule of {grant.because} has a word of over {MAX_WORD:,} characters"
                )
    return grants


def _lacking(grant: Grant, authority: Authority) -> list[Permission]:
    if grant.rules is None:
        return list(grant.waivers)
    return [permission for permission in grant.permissions() if not authority.holds(permission)]
