"""Compares the permissions that an install requires with those that its subject has."""

from collections import defaultdict
from collections.abc import Collection

from tokenherd.model.permissions import Missing, Permission, Verdict
from tokenherd.preflight.limits import COMMAND, MAX_WORD, Limits
from tokenherd.preflight.rbac.evaluator import Evaluator
from tokenherd.preflight.report.cluster_admin import admin_warnings
from tokenherd.preflight.report.text import spelled_some
from tokenherd.preflight.required.permissions import Grant, Required


def verdict_of(required: Required, evaluator: Evaluator, limits: Limits = COMMAND) -> Verdict:
    causes = defaultdict[Permission, dict[str, None]](dict)
    for request, because in required.requests:
        if not evaluator.allows(request):
            causes[request][because] = None
    warnings = list(required.warnings)
    for grant in _unwaived(required, evaluator, limits):
        for permission in _lacking(grant, evaluator):
            causes[permission][grant.because] = None
        warnings += [grant.warning] if grant.warning else []
    if lost := [permission for permission in causes if evaluator.loses(permission)]:
        warnings.append(f"the manifests overwrite the RBAC that now gives {spelled_some(lost, 3)}")
    missing = tuple(Missing(*each[:5], tuple(causes[each]), each.url) for each in sorted(causes))
    return Verdict(not missing, missing, (*admin_warnings(missing), *dict.fromkeys(warnings)))


def denied_requests(required: Required, evaluator: Evaluator) -> Collection[Permission]:
    """Those where another authoriser could change the verdict."""
    requests = {request for request, _ in required.requests if not evaluator.allows(request)}
    refused = (grant for grant in _unwaived(required, evaluator) if _lacking(grant, evaluator))
    return requests.union(*(grant.waivers for grant in refused))


def unheld_permissions(required: Required, evaluator: Evaluator) -> Collection[Permission]:
    return {permission for each in _unwaived(required, evaluator) for permission in _lacking(each, evaluator)}


def _unwaived(required: Required, evaluator: Evaluator, limits: Limits = COMMAND) -> list[Grant]:
    """The grants that neither `escalate` nor `bind` allows. Raises InvalidInput past a limit."""
    grants = [grant for grant in required.grants if not all(map(evaluator.allows, grant.waivers))]
    granted = 0
    for grant in grants:
        for rule in grant.rules or ():
            words = rule.words()
            granted += max(rule.size(), len(words) // 4, 1)  # An invalid rule may grant nothing, and be long.
            if granted > limits.granted:
                problem = f"more than {limits.granted:,} permissions are granted"
                raise grant.origin.error(f"with {grant.because}, {problem}")
            if max(map(len, words), default=0) > MAX_WORD:
                raise grant.origin.error(
                    f"a rule of {grant.because} has a word of over {MAX_WORD:,} characters"
                )
    return grants


def _lacking(grant: Grant, evaluator: Evaluator) -> list[Permission]:
    if grant.rules is None:
        return list(grant.waivers)
    return [permission for permission in grant.permissions() if not evaluator.holds(permission)]
