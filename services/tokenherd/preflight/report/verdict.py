"""Compares the permissions that an install requires with those that its subject has."""

from collections import defaultdict
from collections.abc import Collection
from typing import Protocol

from tokenherd.model.permissions import Missing, Permission, Verdict
from tokenherd.preflight.limits import COMMAND, MAX_WORD, Limits
from tokenherd.preflight.report.risks import risk_warnings
from tokenherd.preflight.report.text import spelled_some
from tokenherd.preflight.required.permissions import Grant, Required


class Authoriser(Protocol):
    def allows(self, request: Permission) -> bool: ...

    def holds(self, permission: Permission) -> bool: ...

    def loses(self, permission: Permission) -> bool: ...


class Reviewed:
    """What RBAC is known to give, and what the API server's whole chain of authorisers said besides."""

    def __init__(self, evaluator: Authoriser) -> None:
        self._evaluator = evaluator
        self.allowed: set[Permission] = set()
        self.held: set[Permission] = set()  # Only what RBAC gives can be handed on.

    def allows(self, request: Permission) -> bool:
        return request in self.allowed or self._evaluator.allows(request)

    def holds(self, permission: Permission) -> bool:
        return permission in self.held or self._evaluator.holds(permission)

    def loses(self, permission: Permission) -> bool:
        return self._evaluator.loses(permission)


def verdict_of(required: Required, authoriser: Authoriser, limits: Limits = COMMAND) -> Verdict:
    causes = defaultdict[Permission, dict[str, None]](dict)
    for request, because in required.requests:
        if not authoriser.allows(request):
            causes[request][because] = None
    warnings = list(required.warnings)
    for grant in _unwaived(required, authoriser, limits):
        for permission in _lacking(grant, authoriser):
            causes[permission][grant.because] = None
        warnings += [grant.warning] if grant.warning else []
    if lost := [permission for permission in causes if authoriser.loses(permission)]:
        warnings.append(f"the manifests overwrite the RBAC that now gives {spelled_some(lost, 3)}")
    missing = tuple(Missing(*each[:5], tuple(causes[each]), each.url) for each in sorted(causes))
    return Verdict(not missing, missing, (*risk_warnings(missing), *dict.fromkeys(warnings)))


def denied_requests(required: Required, authoriser: Authoriser) -> Collection[Permission]:
    """Those where another authoriser could change the verdict."""
    requests = {request for request, _ in required.requests if not authoriser.allows(request)}
    refused = (grant for grant in _unwaived(required, authoriser) if _lacking(grant, authoriser))
    return requests.union(*(grant.waivers for grant in refused))


def unheld_permissions(required: Required, authoriser: Authoriser) -> Collection[Permission]:
    return {
        permission for each in _unwaived(required, authoriser) for permission in _lacking(each, authoriser)
    }


def _unwaived(required: Required, authoriser: Authoriser, limits: Limits = COMMAND) -> list[Grant]:
    grants = [grant for grant in required.grants if not all(map(authoriser.allows, grant.waivers))]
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


def _lacking(grant: Grant, authoriser: Authoriser) -> list[Permission]:
    if grant.rules is None:
        return list(grant.waivers)
    return [permission for permission in grant.permissions() if not authoriser.holds(permission)]
