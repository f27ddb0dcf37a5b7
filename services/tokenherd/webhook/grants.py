"""Whether an author could make a spec's Roles and bindings directly. It does no I/O.

Kubernetes lets someone who may create such objects grant what they hold at that place, or anything with
`escalate` and `bind`. What they hold is decided by RBAC alone, and what they may do by every authorizer.
"""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from tokenherd.model.api import grants as api
from tokenherd.model.api.managedtoken import Spec
from tokenherd.model.kinds import RBAC_GROUP
from tokenherd.model.permissions import Permission, Subject
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.text.phrases import some_of
from tokenherd.model.text.yaml import InvalidInput
from tokenherd.preflight.limits import GATE
from tokenherd.preflight.rbac.evaluator import Evaluator
from tokenherd.preflight.rbac.objects import Rbac, RoleKey, Rule
from tokenherd.sources.managedtoken.grants import own_role_names, rbac_stem

_MOST_UNHELD, _MOST_LISTED = 500, 25
_TOO_MANY = f"is past what can be compared ({GATE.granted:,} permissions, {GATE.comparisons:,} comparisons)"


class Grant(NamedTuple):
    """One entry of the spec, in one place."""

    field: str
    namespace: str  # Empty: the whole cluster.
    requests: tuple[Permission, ...]  # To create the objects.
    waivers: tuple[Permission, ...]  # With all of these, the author need not hold what is granted.
    rules: Sequence[Rule] = ()
    role: RoleKey | None = None  # With neither this nor rules, it is a Role in namespaces yet to match.


class _Gap(NamedTuple):
    """What a grant gives that its author does not hold, or else why that cannot be told."""

    unheld: Sequence[Permission] = ()
    unknown: str = ""


def grants_in(spec: Spec, owner: Ref, installation: str) -> list[Grant]:
    """None on another cluster, where the guard's `use` stands for them."""
    if (spec.cluster or LOCAL) != LOCAL:
        return []
    home = spec.service_account.namespace or owner.namespace
    for_rules, for_bindings = own_role_names(rbac_stem(installation, owner))
    grants = [_inline("spec.rules", home, "", for_rules, _rules(spec.rules))] if spec.rules else []
    for index, item in enumerate(spec.bindings):
        field, rules = f"spec.bindings[{index}]", _rules(item.rules)
        scope = "cluster" if item.cluster_wide else ""
        for place in dict.fromkeys(item.places(home)):
            if rules:
                grants.append(_inline(field, place, scope, for_bindings, rules))
            else:
                grants.append(_by_name(field, place, scope, item))
    return grants


def _inline(field: str, namespace: str, scope: str, name: str, rules: Sequence[Rule]) -> Grant:
    # A POST has no name in its URL.
    create = Permission(namespace, RBAC_GROUP, f"{scope}roles", "", "create")
    escalate, bind = create._replace(verb="escalate"), create._replace(verb="bind", name=name)
    return Grant(field, namespace, (create, _create_binding(namespace, scope)), (escalate, bind), rules)


def _by_name(field: str, namespace: str, scope: str, item: api.Binding) -> Grant:
    if item.role:
        resource, name, role = "roles", item.role, RoleKey(namespace, item.role) if namespace else None
    else:
        resource, name, role = "clusterroles", item.cluster_role or "", RoleKey("", item.cluster_role or "")
    bind = Permission(namespace, RBAC_GROUP, resource, name, "bind")
    return Grant(field, namespace, (_create_binding(namespace, scope),), (bind,), role=role)


def _create_binding(namespace: str, scope: str) -> Permission:
    return Permission(namespace, RBAC_GROUP, f"{scope}rolebindings", "", "create")


def _rules(rules: Sequence[api.Rule | api.BindingRule]) -> list[Rule]:
    return [
        Rule(
            rule.verbs,
            rule.api_groups,
            rule.resources,
            rule.resource_names,
            rule.non_resource_urls if isinstance(rule, api.BindingRule) else (),
        )
        for rule in rules
    ]


class Comparison:
    """Grants, compared with what their author holds. The API server has yet to answer `questions`."""

    def __init__(self, grants: Sequence[Grant], author: Subject, rbac: Rbac) -> None:
        self._rbac, self._evaluator = rbac, Evaluator(author, rbac, limits=GATE)
        self._budget = GATE.granted
        self._gaps = [(grant, self._gap_in(grant)) for grant in grants]
        self.questions = {
            asked for grant, gap in self._gaps for asked in (*grant.requests, *(grant.waivers if gap else ()))
        }

    def refusals(self, allowed: Container[Permission]) -> list[str]:
        """One sentence for each lack, given which of the `questions` were allowed."""
        places = defaultdict[tuple[str, str], list[str]](list)
        for grant, gap in self._gaps:
            for lack in _lacks(grant, gap, allowed):
                places[grant.field, lack].append(grant.namespace)
        return [f"{field}, {_where(namespaces)}, {lack}." for (field, lack), namespaces in places.items()]

    def _gap_in(self, grant: Grant) -> _Gap | None:
        rules = grant.rules
        if grant.role in self._rbac.roles:
            rules = self._rbac.roles[grant.role].rules or ()
        elif not rules:
            why = "does not exist" if grant.role else "can be another in each namespace"
            return _Gap(unknown=f"names a role that {why}")
        self._budget -= sum(1 + rule.size() for rule in rules)
        if self._budget < 0:
            return _Gap(unknown=_TOO_MANY)
        granted = (each for rule in rules for each in rule.permissions(grant.namespace))
        try:
            unheld = list(islice((each for each in granted if not self._evaluator.holds(each)), _MOST_UNHELD))
        except InvalidInput:
            return _Gap(unknown=_TOO_MANY)
        return _Gap(unheld) if unheld else None


def _lacks(grant: Grant, gap: _Gap | None, allowed: Container[Permission]) -> Iterator[str]:
    if requests := [each for each in grant.requests if each not in allowed]:
        yield f"needs permissions that you lack: {_listed(requests)}"
        if not grant.rules:
            return  # As in Kubernetes, what a role holds is told only to those who may create bindings.
    if gap and (waivers := [each for each in grant.waivers if each not in allowed]):
        if gap.unknown:
            yield f"{gap.unknown}, so it needs: {_listed(waivers)}"
        else:
            unheld = _listed(gap.unheld)
            yield f"grants what you do not hold: {unheld}. To grant that anyway you need: {_listed(waivers)}"


def _listed(permissions: Sequence[Permission]) -> str:
    verbs = defaultdict[str, dict[str, None]](dict)
    for each in permissions:
        resource = f"{each.resource}.{each.group}" if each.group else each.resource
        named = f"{resource} named {each.name}" if each.name else resource
        verbs[f"the URL {each.url}" if each.url else named][each.verb] = None
    phrases = [f"{', '.join(its)} on {target}" for target, its in islice(verbs.items(), _MOST_LISTED)]
    is_cut = len(verbs) > _MOST_LISTED or len(permissions) == _MOST_UNHELD
    return "; ".join(phrases) + ("; and more" if is_cut else "")


def _where(namespaces: Sequence[str]) -> str:
    if not namespaces[0]:
        return "cluster-wide"
    return f"in the namespace{'s' if len(namespaces) > 1 else ''} {some_of(namespaces, 5)}"
