"""Runs the checks. One that cannot be made stops no other."""

import secrets
import time
from collections.abc import AsyncIterator

import anyio
from msgspec import Struct
from msgspec.structs import replace

from tokenherd.cli import options
from tokenherd.cli.chart.nats import NatsOptions
from tokenherd.cli.chart.release import Release, find_release
from tokenherd.cli.connect import local_config
from tokenherd.cli.create.run import create_owner, path_of, wait_until_ready
from tokenherd.cli.create.spec import Request, manifest
from tokenherd.cli.doctor import installed, nats, owners
from tokenherd.cli.doctor.findings import Finding, State, clock_finding, skipped
from tokenherd.cli.doctor.rights import check_rights
from tokenherd.kube.access.reviews import read_caller
from tokenherd.kube.client import Cluster
from tokenherd.kube.discovery import read_version
from tokenherd.kube.errors import ApiError
from tokenherd.kube.http.transport import Transport
from tokenherd.kube.objects import read_secret
from tokenherd.model.errors import TokenherdError
from tokenherd.model.refs import LOCAL
from tokenherd.model.settings import Settings


class Question(Struct, frozen=True):
    given: NatsOptions
    sources: list[str] | None
    clusters: list[str] | None
    namespace: str | None
    trial_timeout: float | None  # None: no trial.


async def examine(question: Question) -> list[Finding]:
    given = question.given
    config = local_config(given.kubeconfig, given.context)
    async with Transport(config) as transport:
        findings = [installed.version_finding(await read_version(transport), str(config.server))]
        ahead = transport.clock.offset or 0
        findings.append(clock_finding("This machine", -ahead))
        release = await find_release(transport, given.name, given.own_namespace)
        settings = _settings(question, release)
        checks = {
            "crd": installed.check_crds(transport, settings, release),
            "guard": installed.check_guard(transport, settings, release),
            "rights": check_rights(transport, settings, release),
            "services": installed.check_deployments(release),
            "nats": nats.check_nats(given, settings, release, ahead),
            "tokens": owners.check_owners(Cluster(LOCAL, transport), settings),
            "clusters": owners.check_clusters(settings, ahead),
        }
        if question.trial_timeout is not None:
            checks["trial"] = _trial(
                transport, question.namespace or config.namespace, question.trial_timeout
            )
        for name, check in checks.items():
            try:
                async for finding in check:
                    findings.append(finding)
            except TokenherdError as error:
                findings.append(_not_checked(name, error))
    return findings


def _settings(question: Question, release: Release) -> Settings:
    """What the caller did not say is as the release has it."""
    given = question.given
    settings = options.installation_settings(
        given.kubeconfig,
        given.context,
        given.name or release.setting("TOKENHERD_NAME"),
        question.sources or [release.setting("TOKENHERD_SOURCES") or ""],
        question.clusters,
        given.own_namespace or (release.namespace if release.accounts else None),
    )
    return replace(settings, no_guard="--no-guard" in release.container("reconciler").get("args", ()))


def _not_checked(check: str, error: TokenherdError) -> Finding:
    if isinstance(error, ApiError) and error.status == 403:
        return skipped(check, str(error))
    return Finding(
        check, State.FAILED, str(error), "Mend the failures above, or else what this message names."
    )


async def _trial(transport: Transport, namespace: str, timeout: float) -> AsyncIterator[Finding]:
    """The access ends by itself, in case this process is killed before it deletes the ManagedToken."""
    name = f"tokenherd-doctor-{secrets.token_hex(3)}"
    now = time.time() + (transport.clock.offset or 0)
    owner = await create_owner(transport, namespace, manifest(Request(name=name, span="1h"), (), now))
    try:
        owner, trouble = await wait_until_ready(transport, owner, timeout)
        if not trouble:
            secret = await read_secret(transport, namespace, owner["status"]["secretName"])
            async with transport.as_bearer_of((secret.data["token"] if secret else b"").decode()) as bearer:
                caller = await read_caller(bearer)
    finally:
        with anyio.CancelScope(shield=True):
            await transport.request("DELETE", path_of(owner))
    if trouble:
        fix = "Mend the failures above. If there are none, read the watcher's and the reconciler's logs."
        yield Finding(
            "trial", State.FAILED, f"A new ManagedToken got no token in {timeout:g} s. {trouble}", fix
        )
    else:
        yield Finding(
            "trial", State.OK, f"A new ManagedToken got a token, which was accepted as {caller.user}."
        )
