"""A tenant who writes, in a namespace of their own, what should hurt the others."""

import json
import secrets
from contextlib import contextmanager

from tests.chaos.witness import HOSTILE
from tests.support.kube import MANAGED, name_of

_KINDS = ("ServiceAccount", "Secret", "Role", "RoleBinding")


@contextmanager
def hostile_objects(stage, random):
    """An outsize ownerReference, and copies of others' objects with marks that name their new place."""
    kube = stage.client()
    with stage.api_is_up:
        kube.call("POST", kube.path("Namespace"), allow=(409,), json={"metadata": {"name": HOSTILE}})
        huge = {"apiVersion": "v1", "kind": "Pod", "uid": "1", "name": secrets.token_hex(500_000)}
        made = [kube.create("ServiceAccount", f"{HOSTILE}/huge", {"ownerReferences": [huge]})]
        for kind in _KINDS:
            if originals := kube.list(kind, selector=MANAGED):
                original = random.choice(originals)
                where = f"{HOSTILE}/{original['metadata']['name']}"
                forged = json.dumps(original).replace(f"/{kind}/{name_of(original)}", f"/{kind}/{where}")
                made.append(kube.copy(json.loads(forged), where))
    try:
        yield
    finally:
        with stage.api_is_up:
            for item in made:
                kube.delete(item["kind"], name_of(item))
