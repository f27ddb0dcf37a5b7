"""Checks what is installed on the local cluster: its version, the CRDs, the guard and the Deployments."""

import re
from collections.abc import AsyncIterator, Iterator

from tokenherd.cli.chart.release import Release
from tokenherd.cli.doctor.findings import Finding, State, skipped
from tokenherd.kube.access.guard import read_guard
from tokenherd.kube.http import api
from tokenherd.kube.http.transport import Transport
from tokenherd.manifests.admission import guard_for
from tokenherd.manifests.prerequisites import prerequisites
from tokenherd.model.objects import Json
from tokenherd.model.settings import Settings
from tokenherd.model.text.phrases import some_of
from tokenherd.sources import enabled

_OLDEST_KUBERNETES = (1, 30)
_CRDS = api.collection("apiextensions.k8s.io/v1", "customresourcedefinitions")


def release_number(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


def version_finding(version: str, server: str) -> Finding:
    message = f"{server} runs Kubernetes {version}."
    if release_number(version) < _OLDEST_KUBERNETES:
        return Finding(
            "cluster", State.FAILED, message, "Upgrade it to 1.30 or later, which the guard needs."
        )
    return Finding("cluster", State.OK, message)


def upgrade(release: Release) -> str:
    command = f"helm upgrade {release.instance or 'RELEASE'} CHART -n {release.namespace}"
    return (
        f"With this version's chart, run `{command} --reset-then-reuse-values`. "
        "To undo an edit by hand, Helm 4 also needs `--force-conflicts`."
    )


def _install(settings: Settings, release: Release) -> str:
    if release.deployments:
        return upgrade(release)
    return f"Run `tokenherd crds --source {','.join(settings.sources)} | kubectl apply -f -`."


async def check_crds(transport: Transport, settings: Settings, release: Release) -> AsyncIterator[Finding]:
    ours = {each["metadata"]["name"]: each for each in prerequisites(settings.sources) if "spec" in each}
    for source in enabled(settings.sources).values():
        if not source.kind.custom:
            continue
        name = source.kind.definition
        found = await api.find(transport, _CRDS, name, Json)
        flaw = crd_flaw(found, ours.get(name))
        if not flaw:
            yield Finding("crd", State.OK, f"{name} is served{', with all of its fields' * (name in ours)}.")
        else:
            other = f"Install that CRD, or take {source.name} out of the sources."
            yield Finding(
                "crd", State.FAILED, f"{name} {flaw}.", _install(settings, release) if name in ours else other
            )


def crd_flaw(installed: Json | None, expected: Json | None) -> str:
    if installed is None:
        return "is not installed"
    if installed["metadata"].get("deletionTimestamp"):
        return "is being deleted"
    conditions = {each["type"]: each["status"] for each in installed["status"].get("conditions") or ()}
    if conditions.get("Established") != "True":
        return "is not established"
    lacking = sorted(set(_fields(expected)) - set(_fields(installed))) if expected else []
    return f"is of another version, and lacks {some_of(lacking, 3)}" if lacking else ""


def _fields(crd: Json) -> Iterator[str]:
    def below(path: str, schema: Json) -> Iterator[str]:
        for name, field in schema.get("items", schema).get("properties", {}).items():
            yield path + name
            yield from below(f"{path}{name}.", field)

    for version in crd["spec"]["versions"]:
        yield from below("", version["schema"]["openAPIV3Schema"])


async def check_guard(transport: Transport, settings: Settings, release: Release) -> AsyncIterator[Finding]:
    guard = guard_for(source.name for source in enabled(settings.sources).values())
    found = await read_guard(transport, guard)
    flaws = sorted(found.flaws)
    if settings.no_guard:
        risk = (
            "Whoever may write a ManagedToken can get any token and any role" if flaws else "It is installed"
        )
        message = f"The reconciler runs with --no-guard. {risk}."
        yield Finding("guard", State.WARNING, message, "Set the chart's value guard=true.")
    elif flaws:
        message = f"No new or changed spec is accepted: {some_of(flaws, 1)}."
        fix = _install(settings, release)
        if found.relies_on_webhook and not release.deployments:
            fix = "Apply the webhook's set-up again."
        yield Finding("guard", State.FAILED, message, fix)
    elif found.unreadable:
        yield skipped("guard", f"You may not read {min(found.unreadable)}.")
    else:
        yield Finding(
            "guard", State.OK, "Its policies are in place." if guard else "These sources need none."
        )


async def check_deployments(release: Release) -> AsyncIterator[Finding]:
    """Without the chart, only NATS shows whether the services run."""
    if release.deployments is None:
        yield skipped("services", f"You may not list the Deployments in {release.namespace}.")
    if not release.deployments:
        return
    for service in sorted({"watcher", "reconciler"} - release.deployments.keys()):
        yield Finding("services", State.FAILED, f"There is no Deployment of the {service}.", upgrade(release))
    for deployment in release.deployments.values():
        yield deployment_finding(deployment)


def deployment_finding(deployment: Json) -> Finding:
    name, kubectl = deployment["metadata"]["name"], f"kubectl -n {deployment['metadata']['namespace']}"
    ready, wanted = deployment["status"].get("readyReplicas", 0), deployment["spec"]["replicas"]
    message = f"The Deployment {name} has {ready} of {wanted} pods ready."
    if not wanted:
        return Finding(
            "services", State.FAILED, message, f"Run `{kubectl} scale deployment/{name} --replicas=1`."
        )
    if ready >= wanted:
        return Finding("services", State.OK, message)
    fix = f"See what it waits for, in `{kubectl} logs deployment/{name}` and `{kubectl} get events`."
    return Finding("services", State.WARNING if ready else State.FAILED, message, fix)
