"""Whether whoever stole a token can simply take the next one."""

from msgspec.structs import replace

from tokenherd.cli.control.other_tokens import account_of
from tokenherd.kube.access_reviews import review
from tokenherd.kube.auth.credentials import ConnectionConfig
from tokenherd.kube.auth.kubeconfig import inline_config
from tokenherd.kube.auth.schema import User, parse_kubeconfig
from tokenherd.kube.errors import ApiError
from tokenherd.kube.http.transport import Transport
from tokenherd.kube.objects import read_secret
from tokenherd.model.api.managedtoken import Status
from tokenherd.model.errors import TokenherdError
from tokenherd.model.objects import Snapshot
from tokenherd.model.permissions import Permission, Subject
from tokenherd.model.refs import LOCAL


async def exposure_of(home: Transport, owner: Snapshot, status: Status) -> list[str]:
    account = account_of(owner)
    namespace, secret = owner.ref.namespace, status.secret_name or ""
    risks = {
        Permission(account.namespace, "", "serviceaccounts/token", account.name, "create"): "mint tokens"
    }
    if account.cluster == LOCAL:
        for verb in ("get", "list", "watch"):
            risks[Permission(namespace, "", "secrets", secret, verb)] = "read its own Secret"
    try:
        subject = Subject.of_account(account.namespace, account.name) if account.cluster == LOCAL else None
        allowed = await _allowed(home, subject, list(risks), namespace, secret)
    except TokenherdError as error:
        return [f"could not check whether {account} can read its own Secret or mint tokens: {error}"]
    abilities = " and ".join(dict.fromkeys(risks[permission] for permission in allowed))
    advice = "Take that right away and revoke again, or use `tokenherd disable`."
    return [f"{account} can {abilities}, so a thief can get the next token too. {advice}"] if allowed else []


async def _allowed(
    home: Transport, subject: Subject | None, permissions: list[Permission], namespace: str, secret: str
) -> list[Permission]:
    """Asks about the account if the caller may, and else as the account, with its delivered kubeconfig."""
    answers = None
    if subject:
        try:
            answers = await review(home, subject, permissions)
        except ApiError as error:
            if error.status != 403:
                raise
    if answers is None:
        delivered = await read_secret(home, namespace, secret)
        async with Transport(_access_in(delivered.data if delivered else {})) as itself:
            answers = await review(itself, None, permissions)
    return [permission for permission in permissions if answers[permission].allowed]


def _access_in(data: dict[str, bytes]) -> ConnectionConfig:
    """With the token inline, even where the kubeconfig names a file."""
    config = parse_kubeconfig(data.get("kubeconfig", b""), "its kubeconfig")
    users = tuple(replace(each, user=User(token=data.get("token", b"").decode())) for each in config.users)
    return inline_config(replace(config, users=users), "its kubeconfig")
