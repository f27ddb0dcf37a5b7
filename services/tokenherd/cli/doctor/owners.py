"""Checks the ManagedTokens, and the other clusters that they name."""

import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator

from tokenherd.cli.connect import open_clusters
from tokenherd.cli.doctor.findings import Finding, State, clock_finding
from tokenherd.cli.doctor.rights import lacking_rights
from tokenherd.concurrency import for_each
from tokenherd.kube.client import Cluster, NotServed
from tokenherd.kube.errors import KubeError
from tokenherd.kube.objects import status_of
from tokenherd.manifests.remote_rbac import remote_manifests
from tokenherd.model.kinds import MANAGED_TOKEN
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import LOCAL
from tokenherd.model.settings import Settings
from tokenherd.model.text.phrases import counted, some_of
from tokenherd.planning import status
from tokenherd.sources.managedtoken.status import summary_of

_REACH = "Check its address, the network, and the credentials in its registration."
_FINE = {status.State.READY, status.State.DISABLED, status.State.ENDED}


async def check_owners(local: Cluster, settings: Settings) -> AsyncIterator[Finding]:
    """A tenant's mistake is no fault of the installation, so this only warns."""
    if "managedtoken" in settings.sources:
        states = Counter(summary_of(owner, time.time()).state for owner in await _read_owners(local))
        counts = ", ".join(f"{states[state]} {state}" for state in status.State if states[state])
        message = f"{counted(states.total(), 'ManagedToken')}{counts and ': '}{counts}."
        if states.keys() <= _FINE:
            yield Finding("tokens", State.OK, message)
        else:
            yield Finding("tokens", State.WARNING, message, "`tokenherd status -A` says what each one needs.")


async def check_clusters(settings: Settings, ahead: float) -> AsyncIterator[Finding]:
    """Each is tried from here with tokenherd's credentials. The statuses say how the reconciler fares."""
    findings: dict[str, list[Finding]] = {}
    async with open_clusters(settings, "error") as clusters:
        reasons = defaultdict(set)
        for owner in await _read_owners(clusters.local):
            if (name := owner.fields.get("spec", {}).get("cluster", LOCAL)) != LOCAL and (
                ready := status_of(owner).ready
            ):
                reasons[name].add(ready.reason)

        async def examine(name: str) -> None:
            if cluster := clusters.get(name):
                findings[name] = await _examine(cluster, settings, reasons[name], ahead)
            elif name in clusters.faults or "ClusterUnknown" in reasons[name]:
                fix = f"Register {name} again, or delete the ManagedTokens that name it."
                findings[name] = [Finding("clusters", State.FAILED, clusters.why_unknown(name), fix)]
            elif "ClusterUnreachable" in reasons[name]:
                findings[name] = [
                    Finding("clusters", State.FAILED, f"The reconciler cannot reach {name}.", _REACH)
                ]
            else:
                message = f"The registration of {name} cannot be read from here."
                fix = "Give the services' --name, and their --cluster or --own-namespace."
                findings[name] = [Finding("clusters", State.SKIPPED, message, fix)]

        await for_each({*clusters.remotes, *clusters.faults, *reasons}, examine)
    fine = sorted(name for name, found in findings.items() if not found)
    if fine:
        message = f"Reached, with all rights and a clock that agrees: {some_of(fine, 10)}."
        yield Finding("clusters", State.OK, message)
    elif not findings:
        yield Finding("clusters", State.OK, "No other cluster is in use.")
    for name in sorted(findings):
        for finding in findings[name]:
            yield finding


async def _examine(cluster: Cluster, settings: Settings, reasons: set[str], ahead: float) -> list[Finding]:
    """Only what is wrong, since there may be hundreds of clusters."""
    name, findings = cluster.name, []
    rules = (rule for each in remote_manifests(None) for rule in each.get("rules", ()))
    try:
        await cluster.ping()
        lacking = await lacking_rights(cluster.transport, None, rules)
    except KubeError as error:
        if "Delivered" in reasons and "ClusterUnreachable" not in reasons:
            message = f"{name} does not answer from here, though its ManagedTokens are ready: {error}"
            return [Finding("clusters", State.WARNING, message, _REACH)]
        return [Finding("clusters", State.FAILED, f"{name} does not answer: {error}", _REACH)]
    if "ClusterUnreachable" in reasons:
        findings.append(
            Finding("clusters", State.FAILED, f"{name} answers from here, but not to the reconciler.", _REACH)
        )
    if lacking:
        fix = f"On {name}, run `tokenherd crds --remote --name {settings.name} | kubectl apply -f -`."
        findings.append(Finding("clusters", State.FAILED, f"On {name}, tokenherd lacks {lacking}.", fix))
    clock = clock_finding(f"The cluster {name}", (cluster.transport.clock.offset or 0) - ahead)
    return findings if clock.state is State.OK else [*findings, clock]


async def _read_owners(local: Cluster) -> list[Snapshot]:
    try:
        return [owner async for page, _ in local.pages(MANAGED_TOKEN) for owner in page]
    except NotServed:
        return []
