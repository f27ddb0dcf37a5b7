"""Random RBAC, questions and bundles. The vocabulary is small, so that rules often almost match."""

import random

from tests.support.preflight import ALL_VERBS, account, binding, grant, role, rule, selecting, thing
from tokenherd.model.kinds import RBAC_GROUP
from tokenherd.model.permissions import Permission, Subject

VERBS = ["get", "list", "create", "update", "patch", "delete", "bind", "escalate", "*"]
GROUPS = ["", "", "apps", RBAC_GROUP, "*"]
RESOURCES = [
    *("configmaps", "pods", "pods/log", "pods/*", "deployments", "deployments/scale", "*/scale", "*/*", "*"),
    *("namespaces", "roles", "rolebindings", "clusterroles", "clusterrolebindings"),
]
NAMES = ["one", "two", "*"]
URLS = ["/metrics", "/metrics/slis", "/metrics*", "/logs/*", "/logs/a", "/logs", "/logs/**", "*"]
INSTALLABLE = "configmaps namespaces priorityclasses roles rolebindings clusterroles clusterrolebindings"


class World:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.prefix = f"w{seed}"
        self.home, self.away = self.namespaces = [f"{self.prefix}-home", f"{self.prefix}-away"]
        self.subject = Subject.of_account(self.home, "installer")
        self.rbac = [*self._roles(), *self._bindings()]

    def question(self):
        pick = self.random.choice
        if self.random.random() < 0.15:
            return Permission("", "", "", "", pick(["get", "post", "*"]), pick(URLS))
        scope = pick(["", "elsewhere", *self.namespaces, *self.namespaces])
        return Permission(scope, pick(GROUPS), pick(RESOURCES), pick(["", "", *NAMES]), pick(VERBS))

    def bundle(self, number):
        pick, objects, scopes = self.random.choice, [], list(self.namespaces)
        if self.random.random() < 0.2:
            scopes.append(f"{self.prefix}-new-{number}")
            objects.append(thing("Namespace", scopes[-1]))
        for name in self.random.sample(NAMES[:2], self.random.randint(0 if objects else 1, 2)):
            scope, wide_name = pick(["", *scopes]), f"{self.prefix}-{number}-{name}"
            match pick(["plain", "role", "binding", "both"]):
                case "plain" if scope:
                    objects.append(thing("ConfigMap", name, scope))
                case "plain":
                    objects.append(thing("PriorityClass", wide_name, "", "scheduling.k8s.io/v1", value=1))
                case "role" if not scope and self.random.random() < 0.4:
                    objects.append(role(wide_name, **selecting({"selects": "nothing"})))
                case "role":
                    objects.append(
                        role(name if scope else wide_name, *self._rules(scope, 2), namespace=scope)
                    )
                case "both":
                    objects += grant(
                        wide_name, account("other", "app"), *self._rules(scope, 2), namespace=scope
                    )
                case "binding":
                    objects.append(self._binding(wide_name, scope, [account("other", "app")]))
        return objects

    def _some(self, words, at_most):
        return self.random.sample(words, self.random.randint(1, at_most))

    def _rules(self, scope, at_most):
        for _ in range(self.random.randint(1, at_most)):
            if not scope and self.random.random() < 0.25:
                yield rule(" ".join(self._some(["get", "post", "*"], 1)), urls=" ".join(self._some(URLS, 2)))
            else:
                names = self._some([*NAMES, ""], 2) if self.random.random() < 0.35 else ()
                verbs, resources = (" ".join(self._some(words, 3)) for words in (VERBS, RESOURCES))
                yield rule(verbs, resources, self._some(GROUPS, 2), names)

    def _roles(self):
        prefix = self.prefix
        for number in range(4):
            labels = {prefix: self.random.choice(["a", "b", "c"])}
            yield role(f"{prefix}-{number}", *self._rules("", 4), metadata={"labels": labels})
        operator = self.random.choice(["In", "NotIn"])
        terms = [
            {"key": prefix, "operator": "Exists"},
            {"key": prefix, "operator": operator, "values": ["a"]},
        ]
        aggregation = {"clusterRoleSelectors": [{"matchExpressions": terms}]}
        yield role(f"{prefix}-4", aggregationRule=aggregation, metadata={"labels": {f"{prefix}-up": "yes"}})
        yield role(f"{prefix}-5", **selecting({f"{prefix}-up": "yes"}))
        for namespace in self.namespaces:
            for number in range(3):
                yield role(f"{prefix}-{number}", *self._rules(namespace, 4), namespace=namespace)

    def _bindings(self):
        for number in range(self.random.randint(4, 14)):
            scope = self.random.choice(["", *self.namespaces])
            yield self._binding(f"{self.prefix}-{number}", scope, self._some(self._members(scope), 2))
        if self.random.random() < 0.6:  # Then the verdict hangs on what the bundle's roles grant.
            everywhere = rule(ALL_VERBS, INSTALLABLE, ["*"])
            yield from grant(f"{self.prefix}-base", account(self.home, "installer"), everywhere)

    def _binding(self, name, scope, members):
        """Some name a role that exists nowhere."""
        kind = "Role" if scope and self.random.random() < 0.5 else "ClusterRole"
        role_name = f"{self.prefix}-{self.random.randrange(4 if kind == 'Role' else 7)}"
        return binding(name, role_name, *members, namespace=scope, role_kind=kind)

    def _members(self, scope):
        groups = [*self.subject.groups, f"system:serviceaccounts:{self.away}", self.subject.user]
        return [
            account(self.home, "installer"),
            account(self.away, "installer"),
            account(self.home, "other"),
            *([{"kind": "ServiceAccount", "name": "installer"}] if scope else []),
            *(
                {"kind": "User", "name": name}
                for name in (self.subject.user, "installer", "system:authenticated")
            ),
            *({"kind": "Group", "name": name} for name in groups),
        ]
