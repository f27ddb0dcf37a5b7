"""Works out the ManagedToken for an existing Secret."""

from contextlib import suppress
from typing import NamedTuple

from tokenherd.inventory.findings import Findings, Found, Gap
from tokenherd.inventory.report import Token
from tokenherd.inventory.verdict import Evidence, judge
from tokenherd.kube.client import Cluster
from tokenherd.kube.decoding import Metadata
from tokenherd.kube.errors import KubeError
from tokenherd.kube.tokens.dependencies import GONE
from tokenherd.manifests.admission.managedtoken import MAX_RESTARTS
from tokenherd.model.adoptable import why_not_adopt
from tokenherd.model.api.secret import MAX_KEYS
from tokenherd.model.errors import TokenherdError
from tokenherd.model.kinds import MANAGED_TOKEN, PUSH_SECRET, WORKLOADS
from tokenherd.model.marks import MARKS, PRIVILEGED, Marks
from tokenherd.model.objects import Json, Snapshot
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.secret_keys import TOKEN_FORMS, Form, token_at
from tokenherd.model.text import versioned_json
from tokenherd.model.text.phrases import some_of
from tokenherd.search.judging import gather, read_key_set
from tokenherd.search.objects import Secret, read_holder, search_object
from tokenherd.search.target import Target, connected
from tokenherd.search.workloads import IN_ENVIRONMENT, WITH_SUBPATH, Use, uses_of

CAN_RESTART = {kind.name for kind in (*WORKLOADS, PUSH_SECRET)}


class Request(NamedTuple):
    secret: Ref
    name: str
    keys: tuple[str, ...]
    restart: bool
    lifetime: int | None


class Refusal(Exception):
    """Its text follows the Secret's name."""


class Adoption(NamedTuple):
    request: Request
    secret: Metadata
    token: Token  # The one that is there now.
    keys: dict[str, Form]
    uses: list[Use]
    lacks_account: bool
    lacks_label: bool  # Its namespace must be privileged, and is not.
    gaps: list[Gap]

    @property
    def candidates(self) -> list[Use]:
        """For `restart`. First those that never see a new token by themselves."""
        return sorted(
            (use for use in self.uses if use.kind in CAN_RESTART),
            key=lambda use: use.how not in (IN_ENVIRONMENT, WITH_SUBPATH) and use.kind != PUSH_SECRET.name,
        )

    @property
    def restart(self) -> list[Use]:
        return self.candidates[:MAX_RESTARTS] if self.request.restart else []


async def plan_adoption(targets: list[Target], request: Request) -> Adoption:
    """The first target has the Secret. Raises Refusal."""
    ref, gaps = request.secret, list[Gap]()
    async with connected(targets):
        local = Cluster(LOCAL, targets[0].transport)
        seen, secret = await local.get(ref), await read_holder(local.transport, ref)
        if seen is None or secret is None:
            raise TokenherdError(f"there is no {ref}")
        await _check_is_free(local, seen, request.name)
        keys, found = _keys_in(secret, request.keys)
        token, home = await _judged(targets, found, ref)
        uses = await uses_of(targets[0], ref.namespace, ref.name, gaps)
        return Adoption(
            request,
            secret.metadata,
            token,
            keys,
            uses=[use for use in uses if not use.controlled],
            lacks_account=home.objects.account == GONE,
            lacks_label=_reaches_out(token, ref) and not await _is_privileged(local, ref),
            gaps=gaps,
        )


async def _check_is_free(local: Cluster, secret: Snapshot, name: str) -> None:
    if why := why_not_adopt(secret):
        raise Refusal(why)
    owner = Ref(LOCAL, MANAGED_TOKEN.name, secret.ref.namespace, name)
    marks = versioned_json.load(secret.annotations.get(MARKS), Marks)
    if marks and marks.are_of(secret.ref):
        if marks.owners and not (marks.adopted and marks.owners == (owner.key,)):
            raise Refusal(
                f"belongs to {some_of([str(Ref.from_key(key)) for key in marks.owners], 3)} already"
            )
        if not marks.owners and owner.key in marks.outlives:
            raise Refusal(f"was left by {owner}. Apply that one again, or choose another --name")
    existing = None
    with suppress(KubeError):  # tokenherd may not be installed yet.
        existing = await local.get(owner)
    its_secret = ((existing and existing.fields.get("spec")) or {}).get("secret") or {}
    if existing and its_secret.get("name") != secret.ref.name:
        raise TokenherdError(
            f"{owner} exists, and applying this would overwrite it; choose another with --name"
        )


def _keys_in(secret: Secret, asked: tuple[str, ...]) -> tuple[dict[str, Form], Found]:
    """The keys whose token can be replaced, and one of those tokens."""
    data = {key: value or b"" for key, value in (secret.data or {}).items()}
    if absent := [key for key in asked if key not in data]:
        raise TokenherdError(f"--key: the Secret has no key {absent[0]}, only {some_of(list(data), 20)}")
    held = {each.token: each for each in search_object(Findings(), LOCAL, secret)}
    holding = {place.key for each in held.values() for place in each.locations if not place.annotation}
    found = {
        key: (form, held[token])
        for key in sorted(holding.intersection(asked or data))
        for form in TOKEN_FORMS
        if (token := token_at(data[key], form)) in held
    }
    if not found or (asked and found.keys() != set(asked)):
        lacking = sorted(set(asked or holding) - found.keys())
        if holding.isdisjoint(lacking):
            raise Refusal(f"has no ServiceAccount token in {some_of(lacking, 5) or 'any key'}")
        raise Refusal(
            f"has its token in {some_of(lacking, 5)} in a form that cannot be replaced. It must be bare, "
            "the current context's in a kubeconfig, or the bearerToken of Argo CD's config"
        )
    if len({(each.claims.account, each.claims.audiences) for _, each in found.values()}) > 1:
        whose = [f"{key} ({each.claims.account})" for key, (_, each) in found.items()]
        raise Refusal(
            f"has tokens for several accounts or audiences: {some_of(whose, 5)}. A ManagedToken keeps one, "
            "so choose with --key"
        )
    if len(found) > MAX_KEYS:
        raise Refusal(f"has a token in more than {MAX_KEYS} keys. Choose with --key")
    return {key: form for key, (form, _) in found.items()}, next(each for _, each in found.values())


async def _judged(targets: list[Target], found: Found, secret: Ref) -> tuple[Token, Evidence]:
    """Whoever wrote the Secret chose the claims, and a forged one must not be exchanged for a real token."""
    evidence, gaps = {}, list[Gap]()
    for target in targets:
        evidence[target.name] = (await gather(target, await read_key_set(target, gaps), [found], gaps))[found]
    token = judge(found, list(evidence.values()))
    if token.state == "foreign":
        raise Refusal(
            f"has a token for {token.account} that is not known to be this cluster's. {token.message} "
            "If it is another's, name that with --cluster NAME=KUBECONFIG"
        )
    home = evidence.get(token.cluster or "")
    if home and home.signed is False:
        raise Refusal(
            f"has a token that claims to be of {token.account}, but the cluster's keys did not sign it"
        )
    if home is None or (home.signed is None and _reaches_out(token, secret)):
        raise TokenherdError(f"the token in {secret} cannot be verified without {gaps[0]}")
    return token, home


def _reaches_out(token: Token, secret: Ref) -> bool:
    return (token.cluster, token.account.namespace) != (LOCAL, secret.namespace)


async def _is_privileged(local: Cluster, secret: Ref) -> bool:
    with suppress(KubeError):
        if namespace := await local.get(secret.its_namespace):
            return namespace.labels.get(PRIVILEGED) == "true"
    return False


def manifest_of(adoption: Adoption) -> Json:
    request, token = adoption.request, adoption.token
    account, seconds = token.account, request.lifetime
    elsewhere = {"namespace": account.namespace} if _reaches_out(token, request.secret) else {}
    settings = {
        "lifetime": seconds and (f"{seconds}s" if seconds % 3600 else f"{seconds // 3600}h"),
        "audiences": [] if token.audiences == (token.issuer,) else list(token.audiences),
    }
    spec = {
        "cluster": None if token.cluster == LOCAL else token.cluster,
        "serviceAccount": {"name": account.name, **elsewhere, "create": False},
        "token": {field: value for field, value in settings.items() if value},
        "secret": {"name": request.secret.name, "adopt": True, "keys": adoption.keys},
        "restart": [{"kind": use.kind, "name": use.name} for use in adoption.restart],
    }
    return {
        "apiVersion": MANAGED_TOKEN.api_version(),
        "kind": MANAGED_TOKEN.name,
        "metadata": {"name": request.name, "namespace": request.secret.namespace},
        "spec": {field: value for field, value in spec.items() if value},
    }
