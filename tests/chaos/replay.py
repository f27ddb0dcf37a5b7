"""Going through the API server's history, to find what tokenherd wrote and what it should not have."""

import base64
from collections import defaultdict
from dataclasses import dataclass

from tests.support.kube import claims, condition, name_of

PLAN, TOKEN_ID = "tokenherd.io/plan", "tokenherd.io/token-id"


@dataclass(frozen=True)
class Write:
    what: str  # The event that it owes.
    key: str  # The object's UID, or the token's id.
    name: str
    uid: str  # Of the object that was written.
    plan: str
    at: float


def account_of(owner):
    metadata = owner["metadata"]
    return f"{metadata['namespace']}/{owner['spec'].get('serviceAccount', {}).get('name', metadata['name'])}"


def is_anchor(item):
    return item["metadata"]["name"].startswith("tokenherd-anchor-")


def token_id_on(anchor):
    return anchor["metadata"].get("labels", {}).get(TOKEN_ID)


def _stamp(item):
    return item["metadata"].get("annotations", {}).get(PLAN) if item else None


def _revocation(owner):
    return owner["metadata"].get("annotations", {}).get("tokenherd.io/revoke") if owner else None


def _claims_in(secret):
    token = (secret or {}).get("data", {}).get("token")
    return claims(base64.b64decode(token).decode()) if token else {}


class Replay:
    def __init__(self, history, deleted_by_others):
        self.writes, self.violations = [], []
        self.delivered = {}  # Claims, by token id.
        self.killed = set()  # Ids of the tokens whose anchors tokenherd deleted.
        self.undone_at = {}  # When someone else deleted an object, by its UID.
        self._others = deleted_by_others
        self._objects, self._owners = {}, {}  # By UID.
        self._in_use = set()
        self.tokens = {}  # By id.
        self.ended = set()  # Ids of the tokens delivered before a revocation, or their owner's deletion.
        self.ready_over_a_dead_token = {}  # Until when, by the owner's name and since when.
        self._dead_since, self._delivered_to = {}, defaultdict(set)
        for version in history:
            self._step(version)
            self._time_false_readiness(version.seen_at)

    def _step(self, version):
        item, uid = version.object, version.object["metadata"]["uid"]
        living = self._owners if version.kind == "ManagedToken" else self._objects
        before = living.pop(uid, None)
        if version.change != "DELETED":
            living[uid] = item
        if version.kind == "ManagedToken":
            self._note_accounts_in_use()
            if version.change == "DELETED" or _revocation(item) != _revocation(before):
                self.ended |= self._delivered_to[f"{name_of(item)}-token"]
            if not _stamp(item):  # With one, it is a set's child, and so tokenherd's write.
                return
        if version.change != "DELETED":
            if _stamp(item) != _stamp(before) and not is_anchor(item):
                self._written(version, before)
        elif uid in self._others:
            self.undone_at[uid] = version.seen_at
        elif not item["metadata"]["name"].startswith("marker-"):
            self._deleted(version)

    def _time_false_readiness(self, now):
        self.ready_over_a_dead_token.update(dict.fromkeys(self._dead_since.items(), now))
        self._dead_since = {
            name_of(owner): self._dead_since.get(name_of(owner), now)
            for owner in self._owners.values()
            if condition(owner).get("status") == "True" and self._is_dead(owner["status"].get("tokenID"))
        }

    def _is_dead(self, token_id):
        named = self.delivered.get(token_id, {}).get("kubernetes.io")
        return bool(named) and not all(
            named[key]["uid"] in self._objects for key in ("serviceaccount", "secret")
        )

    def _note_accounts_in_use(self):
        """An account is in use from when it is made for an owner, or reported to one, until none names it.

        No API lets a deletion depend on another object. So an owner that has just come may still lose an
        account that was on its way out, but only before it was told of that account.
        """
        named = {account_of(owner) for owner in self._owners.values()}
        for owner in self._owners.values():
            status = owner.get("status", {})
            if status.get("observedGeneration") == owner["metadata"]["generation"]:
                self._in_use.add(status.get("serviceAccountUID"))
        self._in_use = {
            uid for uid in self._in_use & self._objects.keys() if name_of(self._objects[uid]) in named
        }

    def _written(self, version, before):
        item, uid = version.object, version.object["metadata"]["uid"]
        self._owe(version, f"{version.kind.lower()}.{'updated' if before else 'created'}", uid)
        named = map(account_of, self._owners.values())
        if version.kind == "ServiceAccount" and not before and name_of(item) in named:
            self._in_use.add(uid)
        token = _claims_in(item)
        if token and token != _claims_in(before):
            self.delivered[token["jti"]] = token
            self.tokens[token["jti"]] = base64.b64decode(item["data"]["token"]).decode()
            self._delivered_to[name_of(item)].add(token["jti"])
            self._owe(version, "token.issued", token["jti"])
            wanted = any(f"{name_of(owner)}-token" == name_of(item) for owner in self._owners.values())
            if before and wanted and token["jti"] in self.killed and self._has_its_account(token):
                self._violate(version, "was given a token that tokenherd had already killed")

    def _deleted(self, version):
        item, uid = version.object, version.object["metadata"]["uid"]
        if is_anchor(item):
            self.killed.add(token_id := token_id_on(item))
            if token_id in self.delivered and self._has_its_account(self.delivered[token_id]):
                self._owe(version, "token.revoked", token_id)
            return
        self._owe(version, f"{version.kind.lower()}.deleted", uid)
        if uid in self._in_use:
            self._violate(version, "was deleted while an owner wanted it")

    def _has_its_account(self, token):
        return token["kubernetes.io"]["serviceaccount"]["uid"] in self._objects

    def _owe(self, version, what, key):
        item = version.object
        self.writes.append(
            Write(what, key, name_of(item), item["metadata"]["uid"], _stamp(item), version.seen_at)
        )

    def _violate(self, version, what):
        self.violations.append(
            f"{version.kind} {name_of(version.object)} {what} (revision {version.revision})"
        )
