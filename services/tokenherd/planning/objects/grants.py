"""Whether Roles and bindings grant anything. The API server accepts any name in them without a word."""

import difflib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice

from tokenherd.model.events.reasons import Problem, Reason
from tokenherd.model.objects import Json, Snapshot
from tokenherd.model.permissions import Kinds
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.planning.context import PlanContext
from tokenherd.planning.lookups import RoleExists, RoleNames, ServedKinds
from tokenherd.planning.observed import ObservedState

MOST_FAULTS = 8
MOST_WORDS = 64  # That are checked in each list of a rule.
SHORTEST_RECHECK, LONGEST_RECHECK = 5, 600

# What the cluster can put right with no change to the owner.
_MAY_RESOLVE = (Reason.ROLE_NOT_FOUND, Reason.UNKNOWN_RESOURCE, Reason.CANNOT_CHECK)
_VERBS = ("get", "list", "watch", "create", "update", "patch", "delete", "deletecollection")
_SUBRESOURCES = ("status", "scale", "log", "exec", "attach", "portforward", "proxy", "eviction", "finalizers")


def _variants(word: str) -> set[str]:
    """Two words that share one are one typo apart."""
    word = word.lower()[:20]
    return {word[:index] + word[index + 1 :] for index in range(len(word) + 1)}


# Anyone may invent a verb or a subresource, so only a typo, or another API's word, counts as a mistake.
_VERB_TYPOS = {variant: verb for verb in _VERBS for variant in _variants(verb)}
_SUBRESOURCE_TYPOS = {variant: name for name in _SUBRESOURCES for variant in _variants(name)}
_FOREIGN_VERBS = {"read": "get", "describe": "get", "write": "update", "put": "update", "post": "create"}


def check_grants(context: PlanContext) -> tuple[Problem, ...]:
    """For an owner's status. It is reconciled again when the answer may have changed."""
    found = {rbac.ref: context.observed.get(rbac.ref) for rbac in context.desired.rbac}
    held = {ref: seen if seen and context.ownership.owns(seen) else None for ref, seen in found.items()}
    unmade = [
        Problem(Reason.NOT_GRANTED, ref.key, f"{ref} is not made: the condition Ready says why.")
        for ref, seen in held.items()
        if seen is None
    ]
    made = list(filter(None, held.values()))
    context.dependencies.update(role for role in _others_roles(made) if role.cluster == LOCAL)
    faults = (*unmade, *faults_in(context.observed, made))
    if any(fault.reason in _MAY_RESOLVE for fault in faults):
        # No watch tells of a new API, or of a role on another cluster. This doubles the wait each time.
        so_far = context.server_now - (context.from_status.ineffective_since or context.server_now)
        context.requeue_at(context.now + min(max(so_far, SHORTEST_RECHECK), LONGEST_RECHECK))
    return faults


def faults_in(observed: ObservedState, rbac: Collection[Snapshot]) -> list[Problem]:
    """The first few, with what could not be checked last."""

    def every_fault() -> Iterator[Problem]:
        for role in _others_roles(rbac):
            yield from _role_faults(observed, role)
        # A selector puts the same rules in many namespaces.
        distinct = {(seen.ref.kind, repr(seen.fields.get("rules"))): seen for seen in reversed(list(rbac))}
        for seen in reversed(distinct.values()):
            if rules := seen.fields.get("rules"):
                yield from _rules_faults(observed, seen.ref, rules)

    return sorted(islice(every_fault(), MOST_FAULTS), key=lambda fault: fault.reason is Reason.CANNOT_CHECK)


def _others_roles(rbac: Collection[Snapshot]) -> list[Ref]:
    bound = {
        Ref(seen.ref.cluster, to["kind"], seen.ref.namespace if to["kind"] == "Role" else "", to["name"])
        for seen in rbac
        if (to := seen.fields.get("roleRef"))
    }
    return sorted(bound - {seen.ref for seen in rbac})


def _role_faults(observed: ObservedState, role: Ref) -> Iterator[Problem]:
    exists = observed.look_up(RoleExists(role))
    if isinstance(exists, str):
        yield Problem(Reason.CANNOT_CHECK, role.key, f"Cannot tell whether {role} exists: {exists}.")
    elif exists is False:
        alike, cluster_roles = (
            observed.look_up(RoleNames(role.cluster, where)) for where in (role.namespace, "")
        )
        if role.namespace and role.name in (cluster_roles or ()):
            hint = f" There is a ClusterRole of that name: write clusterRole: {role.name}."
        else:
            hint = _did_you_mean(_nearest(role.name, (alike or frozenset()) - {role.name}))
        message = f"{role} does not exist, so its binding grants nothing.{hint}"
        yield Problem(Reason.ROLE_NOT_FOUND, role.key, message)


def _rules_faults(observed: ObservedState, role: Ref, rules: list[Json]) -> Iterator[Problem]:
    kinds = observed.look_up(ServedKinds(role.cluster))
    if isinstance(kinds, str):
        yield Problem(Reason.CANNOT_CHECK, role.key, f"Cannot check the rules of {role}: {kinds}.")
    elif kinds:
        served = _Served(kinds, role.cluster)
        # Those of several bindings share a role, so the index is the role's and not the spec's.
        of_role = f" of {role}" if role.name.endswith(":rules") else ""
        for index, rule in enumerate(rules):
            for reason, text in _rule_faults(rule, served):
                if role.namespace or reason is not Reason.CLUSTER_SCOPED:
                    yield Problem(reason, role.key, f"rules[{index}]{of_role}: {text}")


class _Served:
    def __init__(self, kinds: Kinds, cluster: str) -> None:
        self.server = "the API server" if cluster == LOCAL else f"the cluster {cluster}"
        self.groups = {version.rpartition("/")[0] for version in kinds.served}
        self.namespaced: dict[str, dict[str, bool]] = defaultdict(dict)  # By resource, then by group.
        listed = set()
        for resources in kinds.served.values():
            for resource in resources.values():
                self.namespaced[resource.plural][resource.group] = resource.namespaced
                listed.add(resource.group)
        # Aggregated APIs that are down, or that have only subresources.
        self.unlisted = (self.groups - listed) | {version.rpartition("/")[0] for version in kinds.unavailable}


def _rule_faults(rule: Json, served: _Served) -> Iterator[tuple[Reason, str]]:
    groups, resources, verbs, names = (
        (rule.get(key) or ())[:MOST_WORDS] for key in ("apiGroups", "resources", "verbs", "resourceNames")
    )
    if not resources:
        return  # The verbs of nonResourceURLs are HTTP's.
    usual = {*verbs} & {*_VERBS, "*"}
    for verb in verbs:
        if verb not in _VERBS and (meant := _FOREIGN_VERBS.get(verb) or _typo_of(verb, _VERB_TYPOS)):
            usual.add(meant)
            yield Reason.UNKNOWN_VERB, f"{verb!r} is not a verb.{_did_you_mean(meant)}"
    if "*" in names:
        yield Reason.WILDCARD_NAME, "resourceNames takes no wildcard. Leave it out to mean every name."
    # Other verbs, such as use, bind and impersonate, are checked on resources that no API serves.
    if usual and not served.unlisted.intersection(groups):
        for resource in resources:
            yield from _resource_faults(resource, groups, usual, served)


def _resource_faults(
    resource: str, groups: Sequence[str], verbs: set[str], served: _Served
) -> Iterator[tuple[Reason, str]]:
    """A rule often lists several groups and resources, so each resource need only be in one of them."""
    plural, _, subresource = resource.partition("/")
    homes = served.namespaced.get(plural, {})
    scopes = [namespaced for group, namespaced in homes.items() if group in groups or "*" in groups]
    if homes and not scopes:
        right = " or ".join(f'"{group}"' for group in sorted(homes))
        yield Reason.UNKNOWN_RESOURCE, f"{plural} is in the API group {right}, which apiGroups lacks."
    elif not scopes and served.groups.isdisjoint(groups) and "*" not in groups:
        hint = _did_you_mean(_nearest(groups[0], served.groups))
        yield Reason.UNKNOWN_RESOURCE, f"{served.server} has no API group {groups[0]!r}.{hint}"
    elif not scopes and plural != "*":
        hint = _did_you_mean(_nearest(plural, served.namespaced))
        yield Reason.UNKNOWN_RESOURCE, f"{served.server} has no resource {plural!r}.{hint}"
    elif scopes and not any(scopes) and (useless := _useless_in_a_role(plural, verbs)):
        text = f"{plural} is cluster-scoped, so a Role cannot grant {', '.join(sorted(useless))} on it."
        yield Reason.CLUSTER_SCOPED, f"{text} Grant it in bindings, with clusterWide: true."
    elif subresource not in _SUBRESOURCES and (meant := _typo_of(subresource, _SUBRESOURCE_TYPOS)):
        yield Reason.UNKNOWN_RESOURCE, f"there is no {resource!r}.{_did_you_mean(f'{plural}/{meant}')}"


def _useless_in_a_role(cluster_scoped: str, verbs: set[str]) -> set[str]:
    if cluster_scoped == "namespaces":  # A request that names a namespace counts as one within it.
        return verbs - {"get", "update", "patch", "delete", "*"}
    return verbs - {"*"} if cluster_scoped == "clusterroles" else verbs  # There, * includes bind.


def _typo_of(word: str, typos: dict[str, str]) -> str:
    return min((typos[variant] for variant in _variants(word) if variant in typos), default="")


def _nearest(word: str, names: Iterable[str]) -> str:
    # difflib is slow, and a tenant chooses the names, so it gets only the likeliest.
    letters = set(word := word.lower())
    likely = sorted(names, key=lambda name: (len(letters ^ set(name)) + abs(len(name) - len(word)), name))
    return next(iter(difflib.get_close_matches(word, likely[:20], n=1, cutoff=0.7)), "")


def _did_you_mean(name: str) -> str:
    return f" Did you mean {name!r}?" if name else ""
