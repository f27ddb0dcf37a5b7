"""Finds the accounts that a question is about, and what RBAC gives each."""

from msgspec import Struct

from tokenherd.cli.names import parse_secret
from tokenherd.inventory.findings import Findings, Gap
from tokenherd.inventory.report import Token
from tokenherd.kube.access.rbac import namespace_exists, read_rbac
from tokenherd.kube.auth.credentials import ConnectionConfig
from tokenherd.kube.discovery import read_kinds, read_resource_names
from tokenherd.kube.http.transport import Transport
from tokenherd.kube.objects import read_managed_token, read_metadata
from tokenherd.model.errors import TokenherdError
from tokenherd.model.events.filter import owner_kind
from tokenherd.model.kinds import ACCOUNT, MANAGED_TOKEN
from tokenherd.model.permissions import Subject
from tokenherd.model.refs import LOCAL, is_dns_label, is_object_name
from tokenherd.preflight.rbac.access import Access, BoundRule, Question
from tokenherd.preflight.rbac.objects import Rbac
from tokenherd.preflight.report.dangerous import DangerousRights, Risk
from tokenherd.search.files import search_files
from tokenherd.search.objects import read_holder, search_object
from tokenherd.search.scan import find_tokens
from tokenherd.search.target import ALL_NAMESPACES, Target
from tokenherd.search.workloads import pods_with_tokens
from tokenherd.sources.managedtoken.status import account_in_status


class Account(Struct, rename="camel"):
    namespace: str
    name: str
    tokens: list[Token] = []
    pods: list[str] = []  # Those that have a token of it from the kubelet.
    grants: list[BoundRule] = []
    risks: tuple[Risk, ...] = ()
    no_access: str = ""  # Why its grants are of no use.

    @property
    def can_become_admin(self) -> bool:
        return any(risk.cluster_admin for risk in self.risks)

    @property
    def has_access(self) -> bool:
        return not self.no_access and (bool(self.grants) or self.can_become_admin)


class Answer(Struct):
    accounts: list[Account]
    skipped: list[Gap]


async def answer(
    config: ConnectionConfig, who: str | None, namespace: str | None, file: str | None, question: Question
) -> Answer:
    findings = Findings()
    search_files(findings, [file] if file else [])
    is_search = not (who or file)
    target = Target(LOCAL, config, ALL_NAMESPACES if is_search else None)
    async with target.transport as transport:
        rbac = Rbac.of(await read_rbac(transport))
        words = await read_resource_names(transport) if question.resource else ()
        access, dangerous = Access(rbac, await read_kinds(transport), question, words), DangerousRights(rbac)
        if question.namespace and not await namespace_exists(transport, question.namespace):
            raise TokenherdError(f"there is no namespace {question.namespace}")
        if who and who.lower().startswith(("secret/", "secrets/")):
            ref = parse_secret(who, namespace, config.namespace)
            if (secret := await read_holder(transport, ref)) is None:
                raise TokenherdError(f"there is no {ref}")
            search_object(findings, LOCAL, secret)
            accounts = await _of_tokens(target, findings, str(ref))
        elif who:
            accounts = [await _named(transport, who, namespace or config.namespace)]
        elif file:
            accounts = await _of_tokens(target, findings, "standard input" if file == "-" else file)
        else:
            accounts = await _with_live_tokens(target, findings)
    for account in accounts:
        subject = Subject.of_account(account.namespace, account.name)
        if not account.no_access:
            account.grants, account.risks = access.of(subject), dangerous.of(subject)
    shown = [account for account in accounts if account.has_access or not is_search]
    return Answer(shown, list(dict.fromkeys(findings.gaps)))


async def _named(transport: Transport, text: str, namespace: str) -> Account:
    """No error quotes a text that is no name, since it may be a token."""
    *before, name = Subject(text, ()).account or text.split("/")
    kind = (owner_kind(before[0]) or None) if before and ":" not in text else None
    places = before[1:] if kind else before
    namespace = places[0] if places else namespace
    if (
        len(places) > 1
        or kind not in (None, ACCOUNT.name, MANAGED_TOKEN.name)
        or not (is_dns_label(namespace) and is_object_name(name))
    ):
        raise TokenherdError(
            "an account is NAME or NAMESPACE/NAME; give a file with -f, and pipe a token to -f -"
        )
    if kind == MANAGED_TOKEN.name:
        owner = await read_managed_token(transport, namespace, name)
        if not (owner and owner.status.service_account):
            raise TokenherdError(f"there is no {kind} {namespace}/{name} with an account")
        account = account_in_status(owner.status.service_account)
        if account.cluster != LOCAL:
            raise TokenherdError(
                f"its account is on the cluster {account.cluster}: "
                f"ask there, with --context, about {account.short}"
            )
        namespace, name = account.namespace, account.name
    if await read_metadata(transport, ACCOUNT.name, namespace, name) is None:
        raise TokenherdError(f"there is no {ACCOUNT.name} {namespace}/{name}")
    return Account(namespace, name)


async def _of_tokens(target: Target, findings: Findings, origin: str) -> list[Account]:
    tokens = await find_tokens([target], findings)
    if not tokens:
        raise TokenherdError(
            f"{origin} has no ServiceAccount token{''.join(f'; {gap.why}' for gap in findings.gaps[:1])}"
        )
    if not any(token.cluster for token in tokens):
        raise TokenherdError(f"{tokens[0].message} Ask the cluster that it is for, with --context.")
    findings.gaps += (Gap(f"the token {each.token_id}", each.message) for each in tokens if not each.cluster)
    accounts = _by_account([token for token in tokens if token.cluster])
    for account in accounts.values():
        if all(token.state == "dead" for token in account.tokens):
            account.no_access = f"The token is dead. {account.tokens[0].message}"
    return list(accounts.values())


async def _with_live_tokens(target: Target, findings: Findings) -> list[Account]:
    """A token that could not be judged may be alive."""
    tokens = await find_tokens([target], findings)
    accounts = _by_account([token for token in tokens if token.state in ("alive", "unknown")])
    for key, pods in (await pods_with_tokens(target, findings.gaps)).items():
        accounts.setdefault(key, Account(*key)).pods = pods
    return [accounts[key] for key in sorted(accounts)]


def _by_account(tokens: list[Token]) -> dict[tuple[str, str], Account]:
    accounts: dict[tuple[str, str], Account] = {}
    for token in tokens:
        key = (token.account.namespace, token.account.name)
        accounts.setdefault(key, Account(*key)).tokens.append(token)
    return accounts
