"""Warnings that a thief may keep access: by the ServiceAccount's other tokens, or by getting a new one."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from tokenherd.cli.delivery.secret import Delivered
from tokenherd.kube.access.reviews import Answer, review
from tokenherd.kube.auth.kubeconfig import inline_config
from tokenherd.kube.auth.schema import User, parse_kubeconfig
from tokenherd.kube.client import Cluster
from tokenherd.kube.errors import ApiError, KubeError
from tokenherd.kube.http.transport import Transport
from tokenherd.kube.objects import list_legacy_secrets, read_secret, status_of
from tokenherd.model.api.managedtoken import Status
from tokenherd.model.errors import TokenherdError
from tokenherd.model.kinds import LEGACY_ACCOUNT_NAME, MANAGED_TOKEN
from tokenherd.model.objects import Snapshot
from tokenherd.model.permissions import Permission, Subject
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.secret_keys import token_at
from tokenherd.model.text.phrases import some_of
from tokenherd.model.tokens import LEGACY_INVALID
from tokenherd.sources import enabled


async def remaining_tokens(local: Cluster, revoked: Collection[Snapshot]) -> dict[Ref, list[str]]:
    """For each of these owners, the tokens of its ServiceAccount that are still alive."""
    warnings: dict[Ref, list[str]] = {owner.ref: [] for owner in revoked}
    holders, unseen = await _owners_with_tokens(local, {ref.namespace for ref in warnings})
    legacy: dict[str, dict[str, list[str]] | KubeError] = {}
    for owner in revoked:
        account, found = _account_of(owner), warnings[owner.ref]
        if others := sorted(ref.short for ref in holders[account] if ref not in warnings):
            found.append(
                f"{account} still has the tokens of {some_of(others, 10)}. Revoke those too if they leaked."
            )
        if unseen:
            found.append(f"could not check whether owners {unseen} have tokens of {account}")
        if account.cluster != LOCAL:
            found.append(f"did not look for legacy tokens of {account}")
            continue
        if account.namespace not in legacy:
            legacy[account.namespace] = await _legacy_secrets(local, account.namespace)
        if isinstance(secrets := legacy[account.namespace], KubeError):
            found.append(f"could not check whether {account} has legacy tokens: {secrets}")
        elif names := secrets.get(account.name):
            found.append(
                f"{account} still has legacy tokens, in the Secrets {some_of(names, 10)}. "
                "They never expire: delete those Secrets to kill them."
            )
    return warnings


async def _owners_with_tokens(local: Cluster, namespaces: set[str]) -> tuple[defaultdict[Ref, set[Ref]], str]:
    """The owners with a live token, by ServiceAccount, and which owners the caller may not see."""
    holders: defaultdict[Ref, set[Ref]] = defaultdict(set)
    for places, unseen in (({""}, ""), (namespaces, "in other namespaces")):
        try:
            for place in places:
                async for page, _ in local.pages(MANAGED_TOKEN, place):
                    for owner in page:
                        if status_of(owner).live_tokens:
                            holders[_account_of(owner)].add(owner.ref)
        except KubeError as error:
            if not error.is_forbidden:
                break
        else:
            return holders, unseen
    return holders, "besides this one"


async def _legacy_secrets(local: Cluster, namespace: str) -> dict[str, list[str]] | KubeError:
    """The names of the valid legacy token Secrets, by the name of their ServiceAccount."""
    try:
        secrets = await list_legacy_secrets(local.transport, namespace)
    except KubeError as error:
        return error
    names = defaultdict(list)
    for secret in secrets:
        if not (secret.deletion_timestamp or (secret.labels or {}).get(LEGACY_INVALID)):
            names[(secret.annotations or {}).get(LEGACY_ACCOUNT_NAME, "")].append(secret.name)
    return names


async def reissue_risks(local: Transport, owner: Snapshot, status: Status) -> list[str]:
    """Whether whoever stole a token can use it to get the next one."""
    account = _account_of(owner)
    namespace, secret = owner.ref.namespace, status.secret_name or ""
    risks = {
        Permission(account.namespace, "", "serviceaccounts/token", account.name, "create"): "mint tokens"
    }
    if account.cluster == LOCAL:
        for verb in ("get", "list", "watch"):
            risks[Permission(namespace, "", "secrets", secret, verb)] = "read its own Secret"
    try:
        answers = await _review_for(account, local, list(risks), namespace, secret)
    except TokenherdError as error:
        return [f"could not check whether {account} can read its own Secret or mint tokens: {error}"]
    abilities = " and ".join(dict.fromkeys(risk for each, risk in risks.items() if answers[each].allowed))
    advice = "Take that right away and revoke again, or use `tokenherd disable`."
    return (
        [f"{account} can {abilities}, so a thief can get the next token too. {advice}"] if abilities else []
    )


async def _review_for(
    account: Ref, local: Transport, permissions: list[Permission], namespace: str, secret: str
) -> Mapping[Permission, Answer]:
    """Asks about the ServiceAccount if the caller may, and else as it, with its delivered kubeconfig."""
    if account.cluster == LOCAL:
        try:
            return await review(local, Subject.of_account(account.namespace, account.name), permissions)
        except ApiError as error:
            if error.status != 403:
                raise
    delivered = await read_secret(local, namespace, secret)
    if not (delivered and (content := Delivered(delivered).in_form("kubeconfig"))):
        raise TokenherdError("its Secret has no kubeconfig to ask with")
    config = parse_kubeconfig(content, "its kubeconfig")
    token = token_at(content, "kubeconfig") or delivered.data.get("token", b"").decode()
    # The token goes inline, since the kubeconfig may name a file in some pod.
    users = tuple(replace(each, user=User(token=token)) for each in config.users)
    async with Transport(inline_config(replace(config, users=users), "its kubeconfig")) as itself:
        return await review(itself, None, permissions)


def _account_of(owner: Snapshot) -> Ref:
    (account,) = enabled(["managedtoken"])[MANAGED_TOKEN.name].accounts(owner)
    return account
