"""Another cluster, as its administrator: tokenherd's account there, and all that it made."""

from msgspec import Struct

from tokenherd.concurrency import for_each
from tokenherd.kube.client import Cluster
from tokenherd.kube.clusters import administering
from tokenherd.kube.clusters.administering import ref_of
from tokenherd.kube.decoding import Metadata, Page, decode
from tokenherd.kube.discovery import read_kinds
from tokenherd.kube.errors import ApiError
from tokenherd.kube.http import api
from tokenherd.kube.http.transport import Transport
from tokenherd.manifests.registration import HUB_UID
from tokenherd.manifests.remote_rbac import REMOTE_ACCESS, REMOTE_NAMESPACE, remote_manifests
from tokenherd.model.errors import TokenherdError
from tokenherd.model.kinds import MANAGED
from tokenherd.model.marks import ADOPTED, MANAGED_BY, MANAGED_SELECTOR, MARKS, Installation, Marks
from tokenherd.model.objects import Json, Snapshot
from tokenherd.model.refs import Ref
from tokenherd.model.text import versioned_json

BOOTSTRAP_SECONDS = 3600
_IN_EVERY_NAMESPACE = {
    ("ServiceAccount", "default"),
    ("ConfigMap", "kube-root-ca.crt"),
}


class _Named(Struct):
    metadata: Metadata


class _Token(Struct):
    token: str


class _TokenRequest(Struct):
    status: _Token


class Remote:
    def __init__(self, name: str, transport: Transport, installation: str) -> None:
        self.name, self.transport, self.cluster = name, transport, Cluster(name, transport)
        self.installation = Installation(installation)
        self._manifests = {ref_of(each, name): each for each in remote_manifests(installation)}
        self.namespace, self.account, self.role, self.binding = self._manifests

    async def access(self) -> dict[Ref, Json]:
        """Those of the account, its role and its binding that exist. Raises if one is someone else's."""
        refs = (self.account, self.role, self.binding)
        found = {ref: seen for ref in refs if (seen := await administering.find(self.transport, ref))}
        # The first release printed them with no label, and a role with fewer rules.
        is_bound = _holds(found.get(self.binding), self._manifests[self.binding] | {"metadata": {}})
        for ref, seen in found.items():
            labels = seen["metadata"].get("labels") or {}
            if not (REMOTE_ACCESS in labels or (is_bound and MANAGED_BY not in labels)):
                raise TokenherdError(
                    f"{ref} is not what `tokenherd crds --remote` makes; if it is tokenherd's, "
                    f"label it {REMOTE_ACCESS}=true"
                )
        return found

    def serves_another_hub(self, access: dict[Ref, Json], hub_uid: str) -> bool:
        annotations = access.get(self.account, {}).get("metadata", {}).get("annotations") or {}
        return bool(hub_uid) and annotations.get(HUB_UID, hub_uid) != hub_uid

    async def grant_access(self, access: dict[Ref, Json], hub_uid: str) -> list[Ref]:
        """Returns what it had to write."""
        written = []
        if not await administering.find(self.transport, self.namespace):
            await administering.create(self.transport, self.namespace, self._manifests[self.namespace])
            written.append(self.namespace)
        for ref in (self.account, self.role, self.binding):
            manifest = self._manifests[ref]
            if ref == self.account and hub_uid:
                manifest = manifest | {"metadata": manifest["metadata"] | {"annotations": {HUB_UID: hub_uid}}}
            if not _holds(access.get(ref), manifest):
                write = administering.patch if ref in access else administering.create
                await write(self.transport, ref, manifest)
                written.append(ref)
        return written

    async def bootstrap_token(self) -> str:
        path = api.member(api.collection("v1", "serviceaccounts", REMOTE_NAMESPACE), self.account.name)
        answer = await self.cluster.post(path + "/token", {"spec": {"expirationSeconds": BOOTSTRAP_SECONDS}})
        return decode(answer, _TokenRequest).status.token

    async def made(self) -> tuple[list[Snapshot], set[str]]:
        """What the hub has made under this name for the cluster, and the other names that it has used."""
        ours, other_names = [], set()
        for kind in MANAGED:
            async for page, _ in self.cluster.pages(kind, selector=MANAGED_SELECTOR):
                for seen in page:
                    marks = versioned_json.load(seen.annotations.get(MARKS), Marks)
                    if self.installation.marks_on(seen) or self.installation.lost_its_marks(seen):
                        ours.append(seen)
                    elif marks and marks.installation == self.installation.name:
                        other_names.add(marks.object.removeprefix(ADOPTED).partition("/")[0])
        return ours, other_names - {self.name}

    def is_to_stay(self, seen: Snapshot) -> bool:
        """By `deletionPolicy: Orphan`. An anchor never is, since its token must die."""
        marks = self.installation.marks_on(seen)
        return bool(marks and marks.outlives) and seen.ref.kind != "Secret"

    def awaits_the_hub(self, seen: Snapshot, spared: set[Ref]) -> bool:
        """Whether tokenherd will delete or release it, once all its owners but those are deleted."""
        marks = self.installation.marks_on(seen)
        is_orphaned_anchor = bool(marks and marks.outlives) and seen.ref.kind == "Secret"
        return bool(self.installation.owners_of(seen) - spared) and not (
            seen.terminating or is_orphaned_anchor
        )

    async def why_namespace_stays(self, namespace: Json) -> str:
        if REMOTE_ACCESS not in (namespace["metadata"].get("labels") or {}):
            return "tokenherd did not make it"
        kinds, contents = await read_kinds(self.transport), list[str]()

        async def look(api_version: str) -> None:
            for kind, resource in kinds.served[api_version].items():
                if resource.namespaced and kind != "Event":
                    names = await self._names_in(
                        api.collection(api_version, resource.plural, REMOTE_NAMESPACE)
                    )
                    contents.extend(
                        f"{kind} {name}" for name in names if (kind, name) not in _IN_EVERY_NAMESPACE
                    )

        if kinds.unavailable:
            return f"{min(kinds.unavailable)} is not being served, so it may not be empty"
        await for_each(kinds.served, look)
        return f"it holds {min(contents)}" if contents else ""

    async def _names_in(self, path: str) -> list[str]:
        try:
            page = await api.get(
                self.transport, path, Page[_Named], params={"limit": "2"}, accept=api.METADATA_OR_WHOLE_LIST
            )
        except ApiError as error:
            if error.status in (404, 405):  # It cannot be listed, as a Binding cannot.
                return []
            raise
        return [each.metadata.name for each in page.items or ()]


def _holds(seen: object, wanted: object) -> bool:
    if isinstance(seen, dict) and isinstance(wanted, dict):
        return all(_holds(seen.get(key), value) for key, value in wanted.items())
    return seen == wanted
