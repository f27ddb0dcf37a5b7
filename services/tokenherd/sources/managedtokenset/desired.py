"""From a ManagedTokenSet's spec to its children."""

from collections.abc import Mapping
from itertools import product

import msgspec

from tokenherd.model.api import selectors
from tokenherd.model.api.cluster_labels import ClusterSelection
from tokenherd.model.api.managedtokenset import SET_LABEL
from tokenherd.model.api.selectors import Selector
from tokenherd.model.events.reasons import Problem, Reason
from tokenherd.model.kinds import MANAGED_TOKEN, MANAGED_TOKEN_SET
from tokenherd.model.objects import Json, Snapshot
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.text.names import fit
from tokenherd.planning.desired import Child, DesiredState, InvalidOwner, Outcome, Source, SourceReader
from tokenherd.planning.status import StatusSummary
from tokenherd.sources.managedtoken.accepted_spec import as_accepted, spec_in_force
from tokenherd.sources.managedtokenset.status import status_patch, summary_of
from tokenherd.sources.managedtokenset.template import child_of, default_name, sample_of

MAX_CHILDREN = 10_000


class ManagedTokenSetSource(Source):
    name = "managedtokenset"
    kind = MANAGED_TOKEN_SET
    reaches_out = True

    def desired(self, owner: Snapshot, reader: SourceReader) -> DesiredState | None:
        spec = spec_in_force(owner, reader)
        if spec is None:
            return None
        try:
            sample_of(spec)
            by_cluster, by_namespace = (
                _selector(spec, "clusterSelector"),
                _selector(spec, "namespaceSelector"),
            )
        except ValueError as error:
            raise InvalidOwner(f"The spec is not valid: {error}. The children stay as they are.") from error
        namespaces = reader.namespaces_matching(by_namespace) if by_namespace else [owner.ref.namespace]
        held = {ref: seen for ref, seen in reader.held.items() if ref.kind == MANAGED_TOKEN.name}
        clusters = reader.clusters_matching(by_cluster) if by_cluster else None
        found = _Children(owner.ref, spec, namespaces, clusters, held)
        if by_cluster and found.wanted.keys() | found.kept != held.keys():
            # Each reconciler has a watch of its own, which may be behind.
            found = _Children(
                owner.ref, spec, namespaces, reader.clusters_matching(by_cluster, live=True), held
            )
        return DesiredState(
            children=tuple(found.wanted.values()),
            labels={SET_LABEL: fit(owner.ref.name, limit=63)},
            kept_as_is=frozenset(found.kept),
            problems=tuple(found.problems),
            accepted=as_accepted(spec),
        )

    def status(self, owner: Snapshot, outcome: Outcome) -> Json | None:
        return status_patch(owner, outcome)

    def summary(self, owner: Snapshot, now: float) -> StatusSummary:
        return summary_of(owner)


def _selector(spec: Json, field: str) -> Selector | None:
    selector = msgspec.convert(spec[field], Selector) if field in spec else None
    if selector and (fault := selectors.fault_in(selector)):
        raise ValueError(f"in {field}, {fault}")
    return selector


class _Children:
    """Deleting a child kills its tokens, so one goes only if it surely does not match, or is replaced."""

    def __init__(
        self,
        owner: Ref,
        spec: Json,
        namespaces: list[str],
        clusters: ClusterSelection | None,
        held: Mapping[Ref, Snapshot],
    ) -> None:
        self.wanted: dict[Ref, Child] = {}
        self.problems: list[Problem] = []
        labels: Mapping[str | None, Mapping[str, str]] = (
            dict(clusters.matching.items()) if clusters else {None: {}}
        )
        if (count := len(namespaces) * len(labels)) > MAX_CHILDREN:
            raise InvalidOwner(f"It has {count:,} matches, and may have {MAX_CHILDREN:,}. Narrow a selector.")
        matches = {
            ref: (ref.namespace, (seen.fields.get("spec") or {}).get("cluster") if clusters else None)
            for ref, seen in held.items()
        }
        present, served = {match: ref for ref, match in matches.items()}, set()
        # Of two matches that give one name, the one that has its child already comes first.
        for match in sorted(product(namespaces, labels), key=lambda match: (match not in present, match)):
            namespace, cluster = match
            about = present.get(match) or Ref(
                LOCAL, MANAGED_TOKEN.name, namespace, default_name(owner, cluster)
            )
            try:
                child = child_of(owner, spec, namespace, cluster, labels[cluster])
            except ValueError as error:
                self._fault(Reason.INVALID, about, cluster, str(error))
                continue
            if self.wanted.setdefault(child.ref, child) is not child:
                why = f"another child is named {child.ref.name} too. Put {{{{cluster.name}}}} in the name"
                self._fault(Reason.CONFLICT, about, cluster, why)
            elif child.ref in held:
                served.add(match)
        picked, excluded = set(namespaces), {None, LOCAL, *clusters.excluded} if clusters else set()
        self.kept = {
            ref
            for ref, (namespace, cluster) in matches.items()
            if ref not in self.wanted and namespace in picked and (namespace, cluster) not in served
            # A child for the local cluster is from before the clusterSelector.
            if cluster not in excluded
        }

    def _fault(self, reason: Reason, about: Ref, cluster: str | None, why: str) -> None:
        match = f"the cluster {cluster}" if cluster else f"the namespace {about.namespace}"
        self.problems.append(Problem(reason, about.key, f"The template does not fit {match}: {why}."))
