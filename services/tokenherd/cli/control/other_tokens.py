"""The tokens of a ServiceAccount that revoking one owner's leaves alive."""

from collections import defaultdict
from collections.abc import Collection

import msgspec

from tokenherd.kube.client import Cluster
from tokenherd.kube.errors import ApiError, KubeError
from tokenherd.kube.objects import list_legacy_secrets
from tokenherd.model.api.managedtoken import Status
from tokenherd.model.kinds import LEGACY_ACCOUNT_NAME, MANAGED_TOKEN
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.text.phrases import some_of
from tokenherd.model.tokens import LEGACY_INVALID
from tokenherd.sources import enabled


async def other_tokens(home: Cluster, revoked: Collection[Snapshot]) -> dict[Ref, list[str]]:
    """Warnings for each of these owners. One list serves them all."""
    warnings: dict[Ref, list[str]] = {owner.ref: [] for owner in revoked}
    holders, unseen = await _holders(home, {ref.namespace for ref in warnings})
    legacy: dict[str, dict[str, list[str]] | KubeError] = {}
    for owner in revoked:
        account, said = account_of(owner), warnings[owner.ref]
        if others := sorted(ref.short for ref in holders[account] if ref not in warnings):
            said.append(
                f"{account} still has the tokens of {some_of(others, 10)}. Revoke those too if they leaked."
            )
        if unseen:
            said.append(f"could not check whether owners {unseen} have tokens of {account}")
        if account.cluster != LOCAL:
            said.append(
                f"did not look for legacy tokens of {account}, which is on the cluster {account.cluster}"
            )
            continue
        if account.namespace not in legacy:
            legacy[account.namespace] = await _legacy_secrets(home, account.namespace)
        if isinstance(found := legacy[account.namespace], KubeError):
            said.append(f"could not check whether {account} has legacy tokens: {found}")
        elif names := found.get(account.name):
            said.append(
                f"{account} still has legacy tokens, in the Secrets {some_of(names, 10)}. "
                "They never expire: delete those Secrets to kill them."
            )
    return warnings


def account_of(owner: Snapshot) -> Ref:
    (account,) = enabled(["managedtoken"])[MANAGED_TOKEN.name].accounts(owner)
    return account


async def _holders(home: Cluster, namespaces: set[str]) -> tuple[defaultdict[Ref, set[Ref]], str]:
    """The owners with a live token, by ServiceAccount, and which owners the caller may not see."""
    holders: defaultdict[Ref, set[Ref]] = defaultdict(set)
    for places, unseen in (({""}, ""), (namespaces, "in other namespaces")):
        try:
            for place in places:
                async for page, _ in home.pages(MANAGED_TOKEN, place):
                    for owner in page:
                        if msgspec.convert(owner.fields.get("status") or {}, Status).live_tokens:
                            holders[account_of(owner)].add(owner.ref)
        except KubeError as error:
            if not (isinstance(error, ApiError) and error.status == 403):
                break
        else:
            return holders, unseen
    return holders, "besides this one"


async def _legacy_secrets(home: Cluster, namespace: str) -> dict[str, list[str]] | KubeError:
    """By the name of their ServiceAccount."""
    try:
        secrets = await list_legacy_secrets(home.transport, namespace)
    except KubeError as error:
        return error
    names = defaultdict(list)
    for secret in secrets:
        if not (secret.deletion_timestamp or (secret.labels or {}).get(LEGACY_INVALID)):
            names[(secret.annotations or {}).get(LEGACY_ACCOUNT_NAME, "")].append(secret.name)
    return names
