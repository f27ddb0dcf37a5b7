"""What users do meanwhile: they make, edit and delete owners, and replace accounts."""

from collections import Counter

from tests.support.kube import Kube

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
        self._stage, self._random, self._kube = stage, random, Kube(stage.sandbox)
        namespaces = [self._kube.namespace() for _ in range(3)]
        self._places = [f"{namespaces[number % 3]}/app-{number}" for number in range(OWNERS)]
        self._accounts = {}  # By owner, for those that exist.
        self.done = Counter()

    def act(self):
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
        action = action if where in self._accounts else self._make
        with self._stage.api_is_up:
            action(where)
        self.done[action.__name__.strip("_").replace("_", " ")] += 1

    def _spec(self, where):
        random, (namespace, name) = self._random, where.split("/")
        account = random.choice(SHARED_ACCOUNTS) if random.random() < 0.25 else name
        self._accounts[where] = f"{namespace}/{account}"
        return {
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
