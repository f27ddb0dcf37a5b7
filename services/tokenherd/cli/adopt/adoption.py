"""Works out the ManagedToken for an existing Secret."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import typer

from tokenherd.cli.options import Format
from tokenherd.cli.output import Styled, print_json, print_line, warn
from tokenherd.cli.targets import open_targets
from tokenherd.inventory.findings import Findings, Found, Gap
from tokenherd.inventory.report import Token
from tokenherd.kube.auth.credentials import ConnectionConfig
from tokenherd.kube.client import Cluster
from tokenherd.kube.errors import KubeError
from tokenherd.manifests.admission.managedtoken import MAX_RESTARTS
from tokenherd.model.adoptable import why_not_adopt
from tokenherd.model.api.secret import MAX_KEYS
from tokenherd.model.errors import TokenherdError
from tokenherd.model.kinds import MANAGED_TOKEN, PUSH_SECRET, WORKLOADS
from tokenherd.model.marks import MARKS, PRIVILEGED, Marks
from tokenherd.model.objects import Json, Snapshot
from tokenherd.model.refs import LOCAL, Ref, is_object_name
from tokenherd.model.secret_keys import TOKEN_FORMS, Form, token_at
from tokenherd.model.text import versioned_json
from tokenherd.model.text.phrases import some_of
from tokenherd.model.text.yaml import to_yaml
from tokenherd.search.judging import read_key_set
from tokenherd.search.objects import Secret, Target, read_holder, search_object
from tokenherd.search.scan import scan
from tokenherd.search.workloads import IN_ENVIRONMENT, WITH_SUBPATH, Use, uses_of

_CAN_RESTART = {kind.name for kind in (*WORKLOADS, PUSH_SECRET)}
# Of tools that apply a Secret from a source of their own.
_APPLIED_BY = {
    "kustomize.toolkit.fluxcd.io/name": "Flux",
    "argocd.argoproj.io/instance": "Argo CD",
    "argocd.argoproj.io/tracking-id": "Argo CD",
    "reflector.v1.k8s.emberstack.com/reflects": "Reflector",
}


class Request(NamedTuple):
    secret: Ref
    name: str
    keys: tuple[str, ...]
    restart: bool
    lifetime: int | None


class _Refusal(Exception):
    """Its text follows the Secret's name."""


async def print_adoption(
    config: ConnectionConfig, clusters: dict[str, str], request: Request, output: Format
) -> bool:
    """The manifest goes to standard output, and all else to standard error."""
    ref, gaps = request.secret, list[Gap]()
    if not is_object_name(request.name):
        raise TokenherdError("--name must be lower-case letters, digits, '-' and '.'")
    async with open_targets(config, clusters, namespace=None) as targets:
        local = Cluster(LOCAL, targets[0].transport)
        seen, secret = await local.get(ref), await read_holder(local.transport, ref)
        if seen is None or secret is None:
            raise TokenherdError(f"there is no {ref}")
        try:
            await _check_is_free(local, seen, request.name)
            keys, found = _keys_in(secret, request.keys)
            token = await _judged(targets, found, ref)
        except _Refusal as why:
            print_line(Styled(f"{ref} {why}.", "red"), err=True)
            return False
        uses = [
            use for use in await uses_of(local.transport, ref.namespace, ref.name, gaps) if not use.controlled
        ]
        needs_label = _reaches_out(token, ref) and not await _is_privileged(local, ref)
    candidates = _candidates(uses)
    restart = candidates[:MAX_RESTARTS] if request.restart else []
    manifest = _manifest(request, token, keys, restart)
    if output is Format.JSON:
        print_json(manifest)
    else:
        left_out = [] if request.restart else candidates
        comments = [f"  # - {{kind: {use.kind}, name: {use.name}}}\n" for use in left_out]
        typer.echo(
            "".join([to_yaml(manifest), *(["  # restart:\n"] if comments else []), *comments]), nl=False
        )
    for note in _notes(token, keys, uses, restart):
        print_line(note, err=True)
    for warning in (
        *_warnings(secret, token, keys, needs_label),
        *(f"not checked: {gap.what}: {gap.why}" for gap in gaps),
    ):
        warn(warning)
    return True


async def _check_is_free(local: Cluster, secret: Snapshot, name: str) -> None:
    if why := why_not_adopt(secret):
        raise _Refusal(why)
    owner = Ref(LOCAL, MANAGED_TOKEN.name, secret.ref.namespace, name)
    marks = versioned_json.load(secret.annotations.get(MARKS), Marks)
    if marks and marks.are_of(secret.ref):
        if marks.owners and not (marks.adopted and marks.owners == (owner.key,)):
            raise _Refusal(
                f"belongs to {some_of([str(Ref.from_key(key)) for key in marks.owners], 3)} already"
            )
        if not marks.owners and owner.key in marks.outlives:
            raise _Refusal(f"was left by {owner}. Apply that one again, or choose another --name")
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
            raise _Refusal(f"has no ServiceAccount token in {some_of(lacking, 5) or 'any key'}")
        raise _Refusal(
            f"has its token in {some_of(lacking, 5)} in a form that cannot be replaced. It must be bare, "
            "the current context's in a kubeconfig, or the bearerToken of Argo CD's config"
        )
    if len({(each.claims.account, each.claims.audiences) for _, each in found.values()}) > 1:
        whose = [f"{key} ({each.claims.account})" for key, (_, each) in found.items()]
        raise _Refusal(
            f"has tokens for several accounts or audiences: {some_of(whose, 5)}. A ManagedToken keeps one, "
            "so choose with --key"
        )
    if len(found) > MAX_KEYS:
        raise _Refusal(f"has a token in more than {MAX_KEYS} keys. Choose with --key")
    return {key: form for key, (form, _) in found.items()}, next(each for _, each in found.values())


async def _judged(targets: list[Target], found: Found, secret: Ref) -> Token:
    """Whoever wrote the Secret chose the claims, and a forged one must not be exchanged for a real token."""
    findings = Findings()
    findings.tokens[found.token] = found
    (token,) = (await scan(targets, findings, risks=False)).tokens
    home = next((target for target in targets if target.name == token.cluster), None)
    if home is None:
        raise _Refusal(
            f"has a token for {token.account} that is not known to be this cluster's. {token.message} "
            "If it is another's, name that with --cluster NAME=KUBECONFIG"
        )
    keys = await read_key_set(home, [])
    is_signed = keys.signed(found.token) if keys else None
    if is_signed is False or (is_signed is None and _reaches_out(token, secret)):
        why = "the cluster's keys did not sign it" if keys else "you may not read the keys at /openid/v1/jwks"
        raise _Refusal(f"has a token that claims to be of {token.account}, but {why}")
    return token


def _reaches_out(token: Token, secret: Ref) -> bool:
    return (token.cluster, token.account.namespace) != (LOCAL, secret.namespace)


async def _is_privileged(local: Cluster, secret: Ref) -> bool:
    with suppress(KubeError):
        if namespace := await local.get(secret.its_namespace):
            return namespace.labels.get(PRIVILEGED) == "true"
    return False


def _candidates(uses: list[Use]) -> list[Use]:
    """First those that never see a new token by themselves."""
    return sorted(
        (use for use in uses if use.kind in _CAN_RESTART),
        key=lambda use: use.how not in (IN_ENVIRONMENT, WITH_SUBPATH) and use.kind != PUSH_SECRET.name,
    )


def _manifest(request: Request, token: Token, keys: dict[str, Form], restart: list[Use]) -> Json:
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
        "secret": {"name": request.secret.name, "adopt": True, "keys": keys},
        "restart": [{"kind": use.kind, "name": use.name} for use in restart],
    }
    return {
        "apiVersion": MANAGED_TOKEN.api_version(),
        "kind": MANAGED_TOKEN.name,
        "metadata": {"name": request.name, "namespace": request.secret.namespace},
        "spec": {field: value for field, value in spec.items() if value},
    }


def _notes(token: Token, keys: dict[str, Form], uses: list[Use], restart: list[Use]) -> Iterator[str]:
    yield f"Once this is applied, tokenherd keeps a token of {token.account} in: {', '.join(keys)}."
    yield "Each new token expires, so whatever reads the Secret must read it again, or be restarted."
    for use in uses:
        if use in restart:
            yield f"  {use}, and is under restart."
        elif use.kind in _CAN_RESTART:
            how = f", which has room for only {MAX_RESTARTS}" if restart else " (add --restart)"
            yield f"  {use}: a candidate for restart{how}."
        else:
            yield f"  {use}, and cannot be restarted by tokenherd."
    yield "Deleting the ManagedToken kills the new token, and does not bring the old one back."
    if token.state != "dead" and token.legacy and token.bound_to:
        there = "" if token.cluster == LOCAL else f", on the cluster {token.cluster}"
        retire = f"tokenherd retire {token.bound_to.name} -n {token.bound_to.namespace}"
        yield f"The old token works until you end it{there}: {retire}"
    elif token.state != "dead" and token.expires_at:
        yield f"The old token works until {token.expires_at}."


def _warnings(secret: Secret, token: Token, keys: dict[str, Form], needs_label: bool) -> Iterator[str]:
    meta = secret.metadata
    if token.state == "dead":
        yield f"the present token is dead, and the Secret's readers will get one that works. {token.message}"
    if needs_label:
        label = f"kubectl label namespace {meta.namespace} {PRIVILEGED}=true"
        yield f"the account is outside the Secret's namespace, which the guard allows only after: {label}"
    marked = {*(meta.labels or ()), *(meta.annotations or ())}
    for tool in dict.fromkeys(tool for key, tool in _APPLIED_BY.items() if key in marked):
        yield f"{tool} applies this Secret, and will put the old token back unless it is told not to"
    for place in token.found_in:
        if place.annotation:
            remove = f"kubectl annotate secret {meta.name} -n {meta.namespace} {place.key}-"
            yield f"the old token stays in an annotation. Remove it with: {remove}"
        elif place.key not in keys:
            yield f"the old token stays in the key {place.key}"
