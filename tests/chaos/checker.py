"""Whether tokenherd kept its promises, by the API server's objects, watches and request log."""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from tests.chaos import other_sources
from tests.chaos.replay import Replay, account_of, is_anchor, token_id_on
from tests.chaos.witness import HOSTILE, is_the_tenants
from tests.support.kube import MANAGED, MANAGED_KINDS, claims, condition, name_of
from tests.support.waiting import eventually
from tokenherd.model.text.times import rfc3339

SETTLED_WITHIN = 30  # Seconds. A write that is undone later than this still owes its event.
LONGEST_FALSE_READINESS = 60  # Seconds. A skewed clock can hold a lease for half of that.
_WITNESS_LAG = 2
_OWED = (".created", ".updated", ".deleted", "token.issued", "token.revoked")


@dataclass
class Verdict:
    violations: list = field(default_factory=list)
    figures: Counter = field(default_factory=Counter)


def check(stage, patience=120):
    """Call it once the faults and the workload have stopped."""
    verdict, began = Verdict(), time.monotonic()
    try:
        wait_to_converge(stage, patience)
        verdict.figures["seconds to converge"] = round(time.monotonic() - began)
        stage.on_the_bus(stage.herd.settle, "rest")
        verdict.violations += _writes_at_rest(stage)
        if stage.optional_services:
            stage.optional_services.check()
    except AssertionError as error:
        verdict.violations.append(str(error))
    replay = Replay(stage.witness.history(), stage.deleted_by_others)
    verdict.violations += replay.violations
    verdict.violations += [
        f"the anchor {name_of(anchor)} belongs to no token that was delivered"
        for anchor in filter(is_anchor, stage.kube.list("Secret"))
        if token_id_on(anchor) not in replay.delivered
    ]
    events = [event for event in stage.events() if event["data"]["object"].get("namespace") != HOSTILE]
    _compare(verdict, replay, events, stage.wipes)
    _try_ended_tokens(verdict, replay, events, stage.kube)
    _time_false_readiness(verdict, replay, stage.outages)
    return verdict


def _time_false_readiness(verdict, replay, outages):
    down, longest = {second for began, ended in outages for second in range(int(began), int(ended))}, 0
    for (owner, since), until in replay.ready_over_a_dead_token.items():
        longest = max(longest, seconds := len(set(range(int(since), int(until))) - down))
        if seconds > LONGEST_FALSE_READINESS:
            when = f"from {rfc3339(since)} to {rfc3339(until)}"
            verdict.violations.append(
                f"{owner} was Ready over a dead token {when}, {seconds} s of it in no outage"
            )
    verdict.figures["longest Ready over a dead token, in seconds besides outages"] = longest


def _try_ended_tokens(verdict, replay, events, kube):
    """Those that a user ended, those said to be revoked, and any that no status lists as live."""
    said = {event["data"].get("tokenID") for event in events if event["what"] == "token.revoked"}
    owners = [owner for owner in kube.list("ManagedToken") if "expiresAt" not in owner["spec"]]
    live = {token["id"] for owner in owners for token in owner.get("status", {}).get("liveTokens", ())}
    ended = replay.tokens.keys() & (replay.ended | said) | (replay.tokens.keys() - live)
    verdict.figures["ended tokens tried"] = len(ended)
    verdict.violations += [
        f"the ended token {each} works" for each in ended if kube.accepts(replay.tokens[each])
    ]


def wait_to_converge(stage, patience=120):
    def converged():
        assert not (found := list(differences(stage.kube))), "; ".join(found[:10])
        return True

    eventually(converged, "every owner to converge", patience)


def differences(kube):
    owners = kube.list("ManagedToken")
    ours = [item for kind in ("ManagedToken", *MANAGED_KINDS) for item in kube.list(kind, selector=MANAGED)]
    ours = [item for item in ours if not is_the_tenants(item)]
    wanted, present = Counter(), Counter(map(_meaning, (item for item in ours if not is_anchor(item))))
    for wish in other_sources.wishes(kube):
        if isinstance(wish, str):
            yield wish
        else:
            wanted[wish] += 1
    # An account may be someone else's. Access may end before its first token.
    allowed = Counter({("ServiceAccount", account_of(owner)) for owner in owners})
    for owner in owners:
        if "expiresAt" not in owner["spec"]:
            yield from _trouble_with_the_token(kube, owner)
            wanted.update(_wishes(owner))
            continue
        allowed["Secret", f"{name_of(owner)}-token"] += 1
        if condition(owner).get("reason") != "Expired":
            yield f"the access of {name_of(owner)} has not ended"
    yield from (f"{thing} is missing" for thing in wanted - present)
    yield from (f"{thing} is an orphan" for thing in present - wanted - allowed)
    for item in ours:
        if is_anchor(item):
            record = item["metadata"]["annotations"].get("tokenherd.io/token", "")
            if not any(owner["metadata"]["uid"] in record for owner in owners):
                yield f"the anchor {name_of(item)} is an orphan"


def _wishes(owner):
    namespace, spec, account = owner["metadata"]["namespace"], owner["spec"], account_of(owner)
    yield "Secret", f"{name_of(owner)}-token"
    if spec.get("rules"):
        yield "Role", namespace, *(verb for rule in spec["rules"] for verb in rule["verbs"])
        yield "RoleBinding", account, "its own Role"
    for binding in spec.get("bindings", ()):
        yield (
            "ClusterRoleBinding" if binding.get("clusterWide") else "RoleBinding",
            account,
            binding["clusterRole"],
        )


def _meaning(item):
    """In the terms of `_wishes`."""
    match item:
        case {"kind": "Secret" | "ServiceAccount" | "ManagedToken"}:
            return item["kind"], name_of(item)
        case {"kind": "Role"}:
            return (
                "Role",
                item["metadata"]["namespace"],
                *(v for rule in item["rules"] for v in rule["verbs"]),
            )
        case {"roleRef": role, "subjects": subjects}:
            accounts = ",".join(name_of({"metadata": subject}) for subject in subjects)
            return item["kind"], accounts, "its own Role" if role["kind"] == "Role" else role["name"]


def _trouble_with_the_token(kube, owner):
    name, ready = name_of(owner), condition(owner)
    if (ready.get("status"), ready.get("observedGeneration")) != ("True", owner["metadata"]["generation"]):
        yield f"{name} is not ready at generation {owner['metadata']['generation']}: {ready}"
    elif not ((token := kube.secret(f"{name}-token").get("token")) and kube.accepts(token)):
        yield f"{name} has no token that works"
    elif claims(token)["sub"] != "system:serviceaccount:" + account_of(owner).replace("/", ":"):
        yield f"{name} has another account's token"
    elif claims(token)["jti"] != owner["status"]["tokenID"]:
        yield f"the status of {name} names another token"


def _writes_at_rest(stage):
    """After a restart every owner is reconciled, whatever its digest. So a skip that hid work shows too."""
    # A replaced token may have a second left to live, and its timer is no rest.
    eventually(lambda: not _short_overlaps(stage.kube), "short overlaps to end")
    mark = stage.herd.mark()
    for watcher in stage.watchers:
        watcher.restart()
    for watcher in stage.watchers:
        watcher.wait_until_serving()
    for owner in stage.kube.list("ManagedToken"):
        stage.herd.wake("ManagedToken", name_of(owner))
    return [f"at rest: {write}" for write in stage.herd.writes_since(mark) if not write.endswith("reviews")]


def _short_overlaps(kube):
    anchors = [item["metadata"]["annotations"] for item in kube.list("Secret") if is_anchor(item)]
    return [
        name_of(owner)
        for owner in kube.list("ManagedToken")
        if owner["spec"].get("token", {}).get("overlap") == "1s"
        and sum(owner["metadata"]["uid"] in anchor.get("tokenherd.io/token", "") for anchor in anchors) > 1
    ]


def _compare(verdict, replay, events, wipes):
    written, confirmed, unconfirmed = defaultdict(list), Counter(), Counter()
    for write in replay.writes:
        written[write.what, write.key].append(write)
    for event in events:
        what, data = event["what"], event["data"]
        if what.endswith(_OWED):
            key = data.get("tokenID") or data["object"].get("uid") or name_of({"metadata": data["object"]})
            (confirmed if data.get("confirmed", True) else unconfirmed)[what, key] += 1
    verdict.figures.update(
        {"writes": len(replay.writes), "events": len(events), "unconfirmed events": unconfirmed.total()}
    )
    for (what, key), count in confirmed.items():
        # A token's account may go between the read and the revocation.
        if count > len(written.get((what, key), ())) and not (
            what == "token.revoked" and key in replay.killed
        ):
            verdict.violations.append(f"a confirmed {what} for {key} tells of a write that did not happen")
    for (what, key), writes in written.items():
        untold = len(writes) - confirmed[what, key] - unconfirmed[what, key]
        # The creation of an object that is gone can only be told by name.
        if untold > 0 and unconfirmed[what, writes[0].name]:
            unconfirmed[what, writes[0].name] -= 1
            untold -= 1
        excuses = list(filter(None, (_excuse(write, replay, wipes) for write in writes)))[: max(untold, 0)]
        verdict.figures.update(excuses)
        if untold > len(excuses):
            verdict.violations.append(f"no event tells of {what} for {writes[0].name} ({key})")


def _excuse(write, replay, wipes):
    for wipe in wipes:
        in_hand = {write.plan, write.uid} & wipe.unsettled and write.at < wipe.ended + SETTLED_WITHIN
        if in_hand or wipe.began < write.at < wipe.ended + _WITNESS_LAG:
            return "writes untold, the bus being wiped"
    if replay.undone_at.get(write.uid, float("inf")) < write.at + SETTLED_WITHIN:
        return "writes untold, someone having undone them"
