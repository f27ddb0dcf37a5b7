"""Which workloads use a Secret, and which pods have a token from the kubelet."""

from collections.abc import AsyncIterator, Iterator
from functools import partial
from typing import Any

from msgspec import Struct

from tokenherd.concurrency import for_each
from tokenherd.inventory.findings import Gap
from tokenherd.kube.client import LIST_TIMEOUT, PAGE_SIZE
from tokenherd.kube.decoding import Metadata, Page
from tokenherd.kube.errors import ApiError, KubeError
from tokenherd.kube.http import api
from tokenherd.model.kinds import PUSH_SECRET, WORKLOADS, Kind
from tokenherd.model.objects import Json
from tokenherd.search.target import ALL_NAMESPACES, Target, namespace_words

_POD = Kind("Pod", "", ("v1",), "pods")
_JOBS = tuple(Kind(name, "batch", ("v1",), f"{name.lower()}s") for name in ("CronJob", "Job"))
_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
IN_ENVIRONMENT, WITH_SUBPATH = "has it in its environment", "mounts it with subPath"


class Use(Struct, frozen=True, order=True):
    kind: str
    name: str
    how: str
    controlled: bool  # By another object, as a Deployment's pods are.

    def __str__(self) -> str:
        return f"{self.kind} {self.name} {self.how}"


class _Workload(Struct):
    metadata: Metadata
    spec: Json = {}
    status: Json = {}


async def uses_of(target: Target, namespace: str, secret: str, gaps: list[Gap]) -> list[Use]:
    uses = []

    async def look(kind: Kind) -> None:
        async for each in _listed(target, kind, namespace, gaps):
            if not _is_finished(each) and (how := _how(kind, each.spec, secret)):
                controlled = any(owner.get("controller") for owner in each.metadata.owner_references or ())
                uses.append(Use(kind.name, each.metadata.name, how, controlled))

    await for_each((*WORKLOADS, *_JOBS, _POD, PUSH_SECRET), look)
    return sorted(uses)


async def pods_with_tokens(target: Target, gaps: list[Gap]) -> dict[tuple[str, str], list[str]]:
    """By their account's namespace and name. A token for another audience does not count."""
    pods: dict[tuple[str, str], list[str]] = {}
    async for pod in _listed(target, _POD, ALL_NAMESPACES, gaps):
        if any(not token.get("audience") for token in _named(pod.spec, "serviceAccountToken")):
            account = (pod.metadata.namespace, pod.spec.get("serviceAccountName") or "default")
            pods.setdefault(account, []).append(pod.metadata.name)
    return pods


async def _listed(target: Target, kind: Kind, namespace: str, gaps: list[Gap]) -> AsyncIterator[_Workload]:
    path = api.collection(kind.api_version(), kind.plural, namespace)
    params = {"limit": str(PAGE_SIZE)} | ({"fieldSelector": _UNFINISHED} if kind is _POD else {})
    try:
        async for page in api.pages(
            partial(api.get, target.transport, path, Page[_Workload], timeout=LIST_TIMEOUT), params
        ):
            for item in page.items or ():
                yield item
    except KubeError as error:
        # Without External Secrets, that is a 403 for all but administrators.
        if not (kind is PUSH_SECRET and isinstance(error, ApiError) and error.status in (403, 404)):
            gaps.append(target.gap(f"{kind.name}s in {namespace_words(namespace)}", error))


def _is_finished(job: _Workload) -> bool:
    conditions = job.status.get("conditions") or ()
    return any(
        each.get("type") in ("Complete", "Failed") and each.get("status") == "True" for each in conditions
    )


def _how(kind: Kind, spec: Json, secret: str) -> str:
    """The way that is slowest to see a new token. Empty if it does not use the Secret."""

    def names_it(within: Any, *fields: str) -> bool:
        references = (each for field in fields for each in _named(within, field))
        return any(secret in (each.get("name"), each.get("secretName")) for each in references)

    if kind is PUSH_SECRET:
        return "pushes it" if names_it(spec.get("selector"), "secret") else ""
    if names_it([*_named(spec, "env"), *_named(spec, "envFrom")], "secretKeyRef", "secretRef"):
        return IN_ENVIRONMENT
    volumes = {each.get("name") for each in _named(spec, "volumes") if names_it(each, "secret")}
    mounts = (each for each in _named(spec, "volumeMounts") if each.get("name") in volumes)
    if any(each.get("subPath") or each.get("subPathExpr") for each in mounts):
        return WITH_SUBPATH
    if volumes:
        return "mounts it"
    return "names it" if names_it(spec, "secretRef", "nodePublishSecretRef", "imagePullSecrets") else ""


def _named(value: Any, field: str) -> Iterator[Json]:
    """The objects under that field at any depth, since each kind has its pod's spec in another place."""
    if isinstance(value, dict):
        found = value.get(field)
        yield from (
            each for each in (found if isinstance(found, list) else [found]) if isinstance(each, dict)
        )
        # A template's managedFields can be nested without end.
        value = [inner for key, inner in value.items() if key != "metadata"]
    for each in value if isinstance(value, list) else ():
        yield from _named(each, field)
