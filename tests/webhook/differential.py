"""Asks for each grant twice: of the webhook in a ManagedToken, and of the API server as Roles and bindings.

Every request is a dry run by an impersonated author. The roles that tokenherd would make exist already, so
that a binding can name them, and "already exists" is the answer to a create that was allowed.
"""

import argparse
import json
import random
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import urllib3

from tests.support.guard import wait_until_allowed
from tests.support.herd import Herd, install
from tests.support.kube import Kube
from tests.support.preflight import account, binding, role, rule
from tests.support.webhook import TO_WRITE, Webhook, post, user
from tokenherd.model.kinds import RBAC_GROUP
from tokenherd.sandbox import Sandbox

VERBS = ["get", "list", "*"]
GROUPS = ["", "", "apps", "*"]
RESOURCES = ["pods", "pods/log", "pods/*", "*/log", "deployments", "*", "*"]
NAMES = ["one", "two", "*"]
URLS = ["/logs", "/logs/a", "/logs/*", "/logs*", "*"]
WIDE = [
    [rule("*", "*", ["", "apps"])],
    [rule("get list", "*", ["*"])],
    [rule("*", "pods pods/log deployments", ["*"]), rule("*", urls="/logs*")],
    [rule("*", "*", ["", "apps"], NAMES), rule("get", urls="*")],
]
AT_ONCE = 4


class World:
    def __init__(self, kube, seed, authors, rule_sets):
        self.kube, self.random, self.prefix = kube, random.Random(seed), f"d{seed}"
        # No author has a binding in the last, which stands for one that starts to match a selector.
        self.home, self.away, self.later = (f"{self.prefix}-{name}" for name in ("home", "away", "later"))
        self.rule_sets = [*WIDE, *(self._rule_set() for _ in range(rule_sets))]
        self.authors = [self._author(number) for number in range(authors)]
        self._http = urllib3.PoolManager(maxsize=AT_ONCE, ca_certs=kube.http.verify)
        self.may_create = cache(self._may_create)

    def set_up(self):
        for name in (self.home, self.away, self.later):
            self.kube.create("Namespace", name, {"labels": {"tokenherd.io/privileged": "true"}})
        for body in (*self._roles(), *self._bindings()):
            post(self.kube, body)
        for number in range(len(self.rule_sets)):
            self.kube.create("ManagedToken", f"{self.home}/m{number}", spec={})
        post(self.kube, role(f"{self.prefix}-write", *TO_WRITE))
        everyone = {"kind": "Group", "name": self.prefix}
        post(self.kube, binding(self.prefix, f"{self.prefix}-write", everyone, user(self.prefix)))
        wait_until_allowed(self.kube, self.prefix, "", "create", "secrets")

    def case(self):
        """An author, whether it is an edit, the number of its inline rules, and a spec."""
        pick, number = self.random.choice, self.random.randrange(len(self.rule_sets))
        spec = {"serviceAccount": {"namespace": self.away}} if self.random.random() < 0.15 else {}
        if self.random.random() < 0.2:
            spec["rules"] = self._rules_of(number, urls=False)
        if "rules" not in spec or self.random.random() < 0.2:
            spec["bindings"] = [self._entry(number) for _ in range(pick([1, 1, 1, 1, 2]))]
        return pick(self.authors), self.random.random() < 0.3, number, spec

    def through_tokenherd(self, author, is_edit, number, spec):
        """Whether it is admitted. Nothing but the webhook's judgement of a grant may refuse it."""
        path = self.kube.path("ManagedToken", self.home)
        if is_edit:
            status, text = self._send(author, "PATCH", f"{path}/m{number}", {"spec": spec})
        else:
            kind = {"apiVersion": "tokenherd.io/v1alpha1", "kind": "ManagedToken"}
            status, text = self._send(
                author, "POST", path, kind | {"metadata": {"name": f"m{number}"}, "spec": spec}
            )
        assert status in (200, 409) or (status == 403 and "denied the request: spec." in text), text
        return status != 403

    def directly(self, author, _, number, spec):
        return all(self.may_create(author, *each) for each in self._objects(number, spec))

    def _objects(self, number, spec):
        """Each as what it is, its namespace, the kind and name of the role, and the number of its rules."""
        home = spec.get("serviceAccount", {}).get("namespace", self.home)
        entries = [({"rules": True}, "")] if "rules" in spec else []
        for entry, suffix in (*entries, *((entry, ":rules") for entry in spec.get("bindings", ()))):
            places = entry.get("namespaces") or [entry.get("namespace", home)]
            if "namespaceSelector" in entry:
                places = [self.later, self.home, self.away]
            for place in [""] if "clusterWide" in entry else places:
                if "rules" in entry:
                    kind, name = "Role" if place else "ClusterRole", self._own_role(number, suffix)
                    yield "role", place, kind, name, number
                else:
                    kind = "Role" if "role" in entry else "ClusterRole"
                    name = entry.get("role") or entry["clusterRole"]
                yield "binding", place, kind, name, None

    def _may_create(self, author, what, place, kind, name, number):
        if what == "role":
            body = role(name, *self._rules_of(number, urls=not place), namespace=place)
        else:
            body = binding("new", name, account(self.home, "app"), namespace=place, role_kind=kind)
        status, text = self._send(author, "POST", self.kube.path(body["kind"], place), body)
        assert status in (201, 409, 403, 404), text  # 404: the role does not exist.
        return status in (201, 409)

    def _send(self, author, method, path, body):
        headers = urllib3.HTTPHeaderDict(Authorization=self.kube.http.headers["Authorization"])
        headers["Content-Type"] = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers["Impersonate-User"] = author[0]
        for group in author[1:]:
            headers.add("Impersonate-Group", group)
        url = f"{self.kube.sandbox.server}{path}?dryRun=All"
        answer = self._http.request(method, url, body=json.dumps(body), headers=headers, timeout=30)
        return answer.status, answer.data.decode()

    def _some(self, words, at_most):
        return self.random.sample(words, self.random.randint(1, at_most))

    def _rule_set(self):
        rules = [
            rule(
                " ".join(self._some(VERBS, 2)),
                " ".join(self._some(RESOURCES, 2)),
                self._some(GROUPS, 1),
                self._some(NAMES, 2) if self.random.random() < 0.35 else (),
            )
            for _ in range(self.random.choice([1, 1, 2]))
        ]
        urls = [rule(self.random.choice(["get", "*"]), urls=self.random.choice(URLS))]
        return rules + (urls if self.random.random() < 0.25 else [])

    def _rules_of(self, number, urls):
        rules = self.rule_sets[number % len(self.rule_sets)]
        return [each for each in rules if urls or "nonResourceURLs" not in each]

    def _own_role(self, number, suffix):
        return f"tokenherd:{self.home}:m{number}{suffix}"

    def _author(self, number):
        """A name, then groups."""
        name = (
            f"system:serviceaccount:{self.home}:a{number}" if number % 4 == 0 else f"{self.prefix}-{number}"
        )
        return name, self.prefix, f"{self.prefix}-team-{number // 2}"

    def _role_name(self):
        """Some exist nowhere."""
        return f"{self.prefix}-{self.random.randrange(len(self.rule_sets) + 2)}"

    def _roles(self):
        for number in range(len(self.rule_sets)):
            for name in (f"{self.prefix}-{number}", self._own_role(number, ":rules")):
                yield role(name, *self._rules_of(number, urls=True))
            for shift, place in enumerate((self.home, self.away, self.later), start=1):
                for suffix in ("", ":rules"):
                    yield role(
                        self._own_role(number, suffix), *self._rules_of(number, False), namespace=place
                    )
                if place != self.later:  # A Role differs from those of its name elsewhere.
                    yield role(
                        f"{self.prefix}-{number}", *self._rules_of(number + shift, False), namespace=place
                    )
        for name, rules in self._powers().items():
            yield role(f"{self.prefix}-{name}", *rules)

    def _powers(self):
        def may(verbs, resources, names=()):
            return [rule(verbs, resources, [RBAC_GROUP], names)]

        own = [self._own_role(number, suffix) for number in range(0, 20, 2) for suffix in ("", ":rules")]
        some = [f"{self.prefix}-{number}" for number in range(0, len(self.rule_sets) + 2, 2)]
        return {
            "create-all": may("create", "*"),
            "create-namespaced": may("create", "roles rolebindings"),
            "create-bindings": may("create", "rolebindings clusterrolebindings"),
            "create-roles": may("create", "roles clusterroles"),
            "escalate": may("escalate", "roles clusterroles"),
            "escalate-and-bind": may("escalate bind", "roles"),
            "escalate-by-name": may("escalate bind", "*", own),
            "bind-own": [*may("escalate", "*"), *may("bind", "*", own)],
            "bind-some": may("bind", "roles clusterroles", some),
            "bind-clusterroles": may("bind", "clusterroles"),
        }

    def _bindings(self):
        pick, powers = self.random.choice, list(self._powers())
        for index, (name, _, team) in enumerate(self.authors):
            itself = account(self.home, f"a{index}") if name.startswith("system:") else user(name)
            bound = [f"{self.prefix}-{pick([*powers[:4], powers[0], powers[0]])}" for _ in range(3)]
            bound += [f"{self.prefix}-{self.random.randrange(len(WIDE))}" for _ in range(2)]
            bound += [self._role_name() for _ in range(2)]
            bound += [f"{self.prefix}-{pick(powers[4:])}" for _ in range(pick([0, 0, 1, 2]))]
            for number, role_name in enumerate(bound):
                place = pick(["", self.home, self.home, self.away])
                is_role = place and role_name[-1].isdigit() and self.random.random() < 0.3
                yield binding(
                    f"{self.prefix}-{index}-{number}",
                    role_name,
                    pick([itself, itself, {"kind": "Group", "name": team}]),
                    namespace=place,
                    role_kind="Role" if is_role else "ClusterRole",
                )

    def _entry(self, number):
        place = self.random.choice(
            [
                {},
                {"namespace": self.random.choice([self.home, self.away, self.later])},
                {"namespaces": self._some([self.home, self.away], 2)},
                {"namespaceSelector": {"matchLabels": {"team": "any"}}},
                {"clusterWide": True},
            ]
        )
        is_wide = "clusterWide" in place
        what = self.random.choice(["rules", "clusterRole", *(() if is_wide else ("role",))])
        return place | {what: self._rules_of(number, urls=is_wide) if what == "rules" else self._role_name()}


def forms_in(spec):
    entries = (" + ".join(sorted(entry)) for entry in spec.get("bindings", ()))
    return {*entries, *(["spec.rules"] if "rules" in spec else [])}


def compare(world, webhook, count, whole_chain_every):
    """How often each form was allowed and refused, and the cases that disagree. No case comes twice.

    Most are posted straight to the webhook, which costs a third of a write through all of admission.
    """
    cases = {}
    while len(cases) < count:
        case = world.case()
        cases[json.dumps((case[0], case[3]))] = case
    tally, disagreements = Counter(), []

    def judge(index, case):
        author, _, number, spec = case
        if index % whole_chain_every == 0:
            return case, world.through_tokenherd(*case), world.directly(*case)
        refusal = webhook.judge(author[0], author[1:], f"{world.home}/m{number}", spec)
        assert not refusal or refusal.startswith("spec."), refusal
        return case, not refusal, world.directly(*case)

    with ThreadPoolExecutor(AT_ONCE) as pool:
        for case, admitted, allowed in pool.map(judge, range(count), cases.values()):
            tally.update((form, allowed) for form in ("all", *forms_in(case[3])))
            if admitted != allowed:
                disagreements.append({"case": case, "tokenherd": admitted, "directly": allowed})
    return tally, disagreements


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4], help="one cluster each")
    parser.add_argument("--cases", type=int, default=5_000, help="for each seed")
    parser.add_argument("--whole-chain-every", type=int, default=20, help="1 sends all through admission")
    asked, tally, disagreements = parser.parse_args(), Counter(), []
    for seed in asked.seeds:
        with Sandbox(nats=False, controller_manager=False) as sandbox:
            install(kube := Kube(sandbox))
            world = World(kube, seed, authors=60, rule_sets=30)
            with Herd(kube) as herd, Webhook(herd) as webhook:
                world.set_up()
                more, differing = compare(world, webhook, asked.cases, asked.whole_chain_every)
        tally, disagreements = tally + more, disagreements + differing
    print(f"{'form':36}{'allowed':>8}{'refused':>8}")
    for form in sorted({form for form, _ in tally}):
        print(f"{form:36}{tally[form, True]:8}{tally[form, False]:8}")
    print(*map(json.dumps, disagreements[:10]), f"{len(disagreements)} disagreements", sep="\n")
    return bool(disagreements)


if __name__ == "__main__":
    sys.exit(main())
