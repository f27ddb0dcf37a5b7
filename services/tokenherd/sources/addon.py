"""Open Cluster Management's token infrastructure: an account that an add-on's agent may mint tokens for."""

import re

from tokenherd.model.kinds import ADDON, RBAC_GROUP
from tokenherd.model.marks import Adoption
from tokenherd.model.objects import Json, Snapshot
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.planning.desired import Account, DesiredState, Outcome, Source, SourceReader, StatusState
from tokenherd.planning.objects.rbac import role_with_binding
from tokenherd.planning.status import (
    UNSEEN,
    State,
    StatusSummary,
    as_message,
    conditions_of,
    status_of,
    with_condition,
)

CONDITION = "TokenInfrastructureReady"
_NAME_LABEL = f"{ADDON.group}/name"
_INFRASTRUCTURE_LABEL = f"{ADDON.group}/token-infrastructure"
_SUFFIXES = {"ServiceAccount": "-agent", "Role": "-token-role", "RoleBinding": "-token-role"}
_CLIENT_SIGNER = "kubernetes.io/kube-apiserver-client"


class AddonSource(Source):
    name = "addon"
    kind = ADDON

    def desired(self, owner: Snapshot, reader: SourceReader) -> DesiredState:
        if not _wants_a_token(owner):
            return DesiredState()
        account, cluster = _object(owner.ref, "ServiceAccount"), owner.ref.namespace
        tokens = {"apiGroups": [""], "resources": ["serviceaccounts/token"]}
        rules = [
            tokens | {"resourceNames": [account.name], "verbs": ["create"]},
            tokens | {"verbs": ["subscribe"]},
        ]
        agents = [
            {"kind": "Group", "apiGroup": RBAC_GROUP, "name": f"{prefix}open-cluster-management:{cluster}"}
            for prefix in ("system:", "")
        ]
        return DesiredState(
            accounts=(Account(account),),
            rbac=role_with_binding(_object(owner.ref, "Role"), rules, agents),
            labels={_NAME_LABEL: owner.ref.name, _INFRASTRUCTURE_LABEL: "true"},
        )

    def adoption(self, seen: Snapshot) -> Adoption | None:
        if seen.labels.get(_INFRASTRUCTURE_LABEL) != "true" or seen.ref.kind not in _SUFFIXES:
            return None
        owner = Ref(LOCAL, ADDON.name, seen.ref.namespace, seen.labels.get(_NAME_LABEL, ""))
        return Adoption(owner) if seen.ref == _object(owner, seen.ref.kind) else None

    def accounts(self, owner: Snapshot) -> frozenset[Ref]:
        return frozenset({_object(owner.ref, "ServiceAccount")} if _wants_a_token(owner) else ())

    def where_named(self, account: Ref) -> str | None:
        is_an_agents = account.cluster == LOCAL and account.name.endswith(_SUFFIXES["ServiceAccount"])
        return account.namespace if is_an_agents else None

    def from_status(self, owner: Snapshot) -> StatusState:
        ours = _ours_on(owner)
        uid = re.search(r"UID: ([^)]+)\)", ours.get("message", "")) if ours.get("status") == "True" else None
        return StatusState({_object(owner.ref, "ServiceAccount"): uid[1]} if uid else {})

    def status(self, owner: Snapshot, outcome: Outcome) -> Json | None:
        before = conditions_of(owner)
        if _wants_a_token(owner):
            if outcome.desired and not outcome.desired.accounts:
                return None  # Its namespace is being deleted.
            after = with_condition(before, _condition(owner, outcome), outcome.now)
        elif owner.terminating or outcome.problems:
            return None
        else:
            after = [other for other in before if other.get("type") != CONDITION]
        return {"conditions": after} if after != before else None

    def is_active(self, seen: Snapshot) -> bool:
        return _wants_a_token(seen)

    def summary(self, owner: Snapshot, now: float) -> StatusSummary:
        if not (ours := _ours_on(owner)):
            return UNSEEN
        return (
            StatusSummary(State.READY)
            if ours["status"] == "True"
            else StatusSummary(State.FAILING, ours["reason"], ours["message"])
        )


def _ours_on(addon: Snapshot) -> Json:
    return next((found for found in conditions_of(addon) if found.get("type") == CONDITION), {})


def _object(addon: Ref, kind: str) -> Ref:
    return Ref(LOCAL, kind, addon.namespace, addon.name + _SUFFIXES[kind])


def _wants_a_token(addon: Snapshot) -> bool:
    status = status_of(addon)
    registrations = status.get("registrations") or []
    if addon.terminating:
        return False
    if addon.api_version == ADDON.api_version("v1alpha1"):
        signers = {entry.get("signerName") for entry in registrations}
        return status.get("kubeClientDriver") == "token" and _CLIENT_SIGNER in signers
    clients = (entry.get("kubeClient") for entry in registrations if entry.get("type") == "kubeClient")
    first: Json = next((client for client in clients if client is not None), {})
    return first.get("driver") == "token"


def _condition(addon: Snapshot, outcome: Outcome) -> Json:
    if outcome.problems:
        errors = as_message(problem.message for problem in outcome.problems)
        status, reason = "False", "TokenInfrastructureApplyFailed"
        message = f"Failed to apply token infrastructure: {errors}"
    else:
        account = _object(addon.ref, "ServiceAccount")
        status, reason = "True", CONDITION
        # Agents parse the UID out of this.
        message = f"ServiceAccount {account.short} (UID: {outcome.account_uids[account]}) is ready"
    return {"type": CONDITION, "status": status, "reason": reason, "message": message}
