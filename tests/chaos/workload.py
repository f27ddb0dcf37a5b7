"""What users do meanwhile: they make, edit and delete owners, and replace accounts."""

import time
from collections import Counter

from tests.chaos.other_sources import OtherSources
from tests.chaos.seat import EDGE
from tokenherd.model.text.times import rfc3339

OWNERS = 24
SHARED_ACCOUNTS = ("shared-a", "shared-b")
BINDINGS = (
    {"clusterRole": "view"},
    {"clusterRole": "edit"},
    {"clusterRole": "view", "clusterWide": True},
)


def rules(*verbs):
    return [{"apiGroups": [""], "resources": ["pods"], "verbs": list(verbs)}]


class Workload:
    """Its choices rest on the seed and on its own earlier ones, never on what tokenherd has done."""

    def __init__(self, stage, random):
        self._stage, self._random, self._kube = stage, random, stage.client()
        namespaces = [self._kube.namespace() for _ in range(3)]
        self._places = [f"{namespaces[number % 3]}/app-{number}" for number in range(OWNERS)]
        self._accounts = {}  # By owner, for those that exist.
        self._on_edge = namespaces[2] if stage.wide else None
        self._others = OtherSources(stage, self._kube, random, namespaces[:2]) if stage.wide else None
        self.done = Counter()

    def act(self):
        if self._others and self._random.random() < 0.3:
            return self._do(self._random.choice(self._others.actions()))
        where = self._random.choice(self._places)
        actions = {
            self._edit: 4,
            self._rotate: 2,
            self._delete: 2,
            self._replace_owner: 1,
            self._delete_account: 2,
            self._replace_account: 1,
        }
        (action,) = self._random.choices(list(actions), list(actions.values()))
        return self._do(action if where in self._accounts else self._make, where)

    def _do(self, action, *arguments):
        with self._stage.api_is_up:
            action(*arguments)
        self.done[action.__name__.strip("_").replace("_", " ")] += 1

    def _spec(self, where):
        random, (namespace, name) = self._random, where.split("/")
        account = random.choice(SHARED_ACCOUNTS) if random.random() < 0.25 else name
        self._accounts[where] = f"{namespace}/{account}"
        ends = random.random() < 0.1 and self._stage.wide and not self._stage.is_upgrading
        return {
            **({"cluster": EDGE} if namespace == self._on_edge else {}),
            "expiresAt": rfc3339(time.time() + 5) if ends else None,
            "serviceAccount": {"name": account},
            "rules": random.choice([[], rules("get"), rules("get", "list")]),
            "bindings": random.sample(BINDINGS, random.randint(0, 2)),
            "token": {"lifetime": random.choice(["12h", "24h"]), "overlap": random.choice(["1s", "12h"])},
        }

    def _make(self, where):
        self._kube.create("ManagedToken", where, spec=self._spec(where))

    def _edit(self, where):
        self._kube.patch("ManagedToken", where, {"spec": self._spec(where)})

    def _rotate(self, where):
        request = {
            self._random.choice(["tokenherd.io/rotate", "tokenherd.io/revoke"]): str(self.done.total())
        }
        self._kube.patch("ManagedToken", where, {"metadata": {"annotations": request}})

    def _delete(self, where):
        self._kube.delete("ManagedToken", where)
        del self._accounts[where]

    def _replace_owner(self, where):
        self._delete(where)
        self._make(where)

    def _delete_account(self, where):
        self._stage.delete("ServiceAccount", self._accounts[where])

    def _replace_account(self, where):
        """With one of the user's own, unless tokenherd is quicker."""
        self._delete_account(where)
        namespace, name = self._accounts[where].split("/")
        body = {"metadata": {"name": name}}
        self._kube.call("POST", self._kube.path("ServiceAccount", namespace), allow=(409,), json=body)
