"""The check against a cluster."""

from collections.abc import Awaitable, Collection
from typing import Literal, TypeVar

import anyio
from msgspec.structs import replace

from tokenherd.cli.connect import local_config
from tokenherd.cli.preflight.files import read_files
from tokenherd.cli.preflight.install import Install, Result
from tokenherd.cli.preflight.options import Options
from tokenherd.concurrency import for_each
from tokenherd.kube.access.rbac import namespace_exists, read_rbac, read_role
from tokenherd.kube.access.reviews import read_caller, review
from tokenherd.kube.auth.credentials import ConnectionConfig
from tokenherd.kube.discovery import read_kinds, read_version
from tokenherd.kube.errors import ApiError
from tokenherd.kube.http.transport import Transport
from tokenherd.model.errors import TokenherdError
from tokenherd.model.objects import Json
from tokenherd.model.permissions import Subject, Verdict
from tokenherd.preflight.input.manifests import Manifest, read_manifests
from tokenherd.preflight.rbac.evaluator import Evaluator
from tokenherd.preflight.rbac.objects import Rbac, RoleKey
from tokenherd.preflight.report.verdict import denied_requests, unheld_permissions, verdict_of
from tokenherd.preflight.required.permissions import Required, roles_named_by

T = TypeVar("T")

_BY_REVIEWS = "you may not list RBAC, so the API server was asked about each permission"


async def _unless_forbidden(call: Awaitable[T]) -> T | Literal["forbidden"]:
    try:
        return await call
    except ApiError as error:
        if error.status == 403:
            return "forbidden"
        raise


def check_live(options: Options) -> Result:
    files = read_files(options.files, options.recursive)
    return anyio.run(_check, options, files, local_config(options.kubeconfig, options.context))


async def _check(options: Options, files: list[tuple[str, bytes]], config: ConnectionConfig) -> Result:
    async with Transport(config, user_agent="tokenherd-preflight") as transport:
        manifests, listed = await _parse_and_list(files, transport)
        version = await read_version(transport) if options.chart else ""
        namespace = options.default_namespace(config.namespace)
        install = Install(options, manifests, namespace, await read_kinds(transport), version)
        rbac = listed or await _read_roles(transport, roles_named_by(install.bundle))
        required, evaluator = install.required(rbac), install.evaluator(rbac)
        if options.confirm or not listed:
            await _review(transport, options.subject, required, evaluator, knows_rbac=bool(listed))
        verdict = verdict_of(required, evaluator)
        if not listed:
            verdict = replace(verdict, warnings=(*verdict.warnings, _BY_REVIEWS))
        absent = await _absent_namespaces(transport, verdict, install.own_namespaces()) if options.fix else {}
    return Result(verdict, len(install.bundle), absent)


async def _parse_and_list(
    files: list[tuple[str, bytes]], transport: Transport
) -> tuple[list[Manifest], Rbac | None]:
    """The server lists while the files are parsed. An error in them is reported first."""
    manifests: list[Manifest] = []
    listed: Rbac | None = None
    failure: TokenherdError | None = None

    async def parse() -> None:
        if files:
            manifests.extend(await anyio.to_thread.run_sync(read_manifests, files))

    async def list_rbac() -> None:
        nonlocal listed, failure
        try:
            objects = await _unless_forbidden(read_rbac(transport))
            listed = None if objects == "forbidden" else Rbac.of(objects)
        except TokenherdError as error:
            failure = error

    await for_each((list_rbac, parse), lambda step: step())
    if failure:
        raise failure
    return manifests, listed


async def _read_roles(transport: Transport, keys: Collection[RoleKey]) -> Rbac:
    roles, hidden = [], set()

    async def read(key: RoleKey) -> None:
        role = await _unless_forbidden(read_role(transport, *key))
        if role == "forbidden":
            hidden.add(key)
        elif role:
            roles.append(role)

    await for_each(keys, read)
    rbac = Rbac.of(roles)
    rbac.hidden = hidden
    return rbac


async def _review(
    transport: Transport, subject: Subject, required: Required, evaluator: Evaluator, *, knows_rbac: bool
) -> None:
    """Asks the API server about what the evaluator denies, and adds the answers to it."""
    if not (requests := denied_requests(required, evaluator)):
        return
    caller = await read_caller(transport)
    is_caller = caller.user == subject.user and set(subject.groups) <= set(caller.groups)
    about = None if is_caller else subject
    answers = await _unless_forbidden(review(transport, about, requests))
    if answers == "forbidden":
        lacks = "may not" if knows_rbac else "may neither list RBAC cluster-wide nor"
        raise TokenherdError(
            f"{caller} {lacks} create subjectaccessreviews: use the credentials of {subject}, or --rbac"
        )
    evaluator.allowed_by_review.update(
        each
        for each, answer in answers.items()
        if answer.allowed and not (answer.by_rbac and evaluator.loses(each))
    )
    if not knows_rbac:
        unheld = unheld_permissions(required, evaluator)
        answers |= await review(transport, about, (each for each in unheld if each not in answers))
        evaluator.held_by_review.update(each for each in unheld if answers[each].by_rbac)


async def _absent_namespaces(transport: Transport, verdict: Verdict, own: dict[str, Json]) -> dict[str, Json]:
    absent = {}

    async def look(name: str) -> None:
        exists = await _unless_forbidden(namespace_exists(transport, name))
        if not exists or (exists == "forbidden" and name in own):
            absent[name] = own.get(name, {})

    await for_each({each.namespace for each in verdict.missing} - {""}, look)
    return absent
