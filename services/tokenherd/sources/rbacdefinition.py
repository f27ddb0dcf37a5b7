"""rbac-manager's RBACDefinition: accounts and bindings for many subjects and namespaces."""

import re
from collections.abc import Iterable, Iterator

import msgspec

from tokenherd.model.api import selectors
from tokenherd.model.api.rbacdefinition import Entry, NamespacedBinding, Subject
from tokenherd.model.api.selectors import Selector
from tokenherd.model.events.reasons import Problem, Reason
from tokenherd.model.kinds import MANAGED_PULL_SECRETS, RBAC_DEFINITION, RBAC_GROUP, can_exist
from tokenherd.model.marks import Adoption
from tokenherd.model.objects import Json, Snapshot
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.text.names import MAX_NAME
from tokenherd.model.text.phrases import some_of
from tokenherd.planning.desired import Account, DesiredState, Rbac, Source, SourceReader
from tokenherd.planning.objects.rbac import binding

_LABEL = {"rbac-manager": "reactiveops"}
_DNS_SUBDOMAIN = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_KINDS = ("ServiceAccount", "RoleBinding", "ClusterRoleBinding")


class RBACDefinitionSource(Source):
    name = "rbacdefinition"
    kind = RBAC_DEFINITION
    reaches_out = True
    pull_secrets_annotation = MANAGED_PULL_SECRETS

    def desired(self, owner: Snapshot, reader: SourceReader) -> DesiredState | None:
        if owner.terminating:
            # In a foreground deletion the garbage collector is removing the objects. Do not make them again.
            return None
        expansion = _Expansion(owner.ref.name, reader)
        for index, entry in enumerate(owner.fields.get("rbacBindings") or ()):
            expansion.add(f"rbacBindings[{index}]", entry)
        return DesiredState(
            accounts=tuple(expansion.accounts.values()),
            rbac=tuple(expansion.bindings.values()),
            labels=_LABEL,
            controlled=True,
            kept_as_is=frozenset(expansion.kept_as_is),
            problems=tuple(expansion.problems),
        )

    def adoption(self, seen: Snapshot) -> Adoption | None:
        if seen.ref.kind not in _KINDS or not _LABEL.items() <= seen.labels.items():
            return None
        name = seen.controller(RBAC_DEFINITION)
        declared = tuple(filter(None, seen.annotations.get(MANAGED_PULL_SECRETS, "").split(",")))
        return Adoption(Ref(LOCAL, RBAC_DEFINITION.name, "", name), declared) if name else None

    def accounts(self, owner: Snapshot) -> frozenset[Ref]:
        entries = owner.fields.get("rbacBindings") or ()
        return frozenset(ref for entry in entries for ref in _accounts_in(entry))

    def where_named(self, account: Ref) -> str | None:
        return "" if account.cluster == LOCAL else None


class _Expansion:
    """A faulty item is reported, and what it had made stays until it is mended."""

    def __init__(self, definition: str, reader: SourceReader) -> None:
        self._definition, self._reader = definition, reader
        self.accounts: dict[Ref, Account] = {}
        self.bindings: dict[Ref, Rbac] = {}
        self.kept_as_is: set[Ref] = set()
        self.problems: list[Problem] = []

    def add(self, path: str, raw: Json) -> None:
        stem = f"{self._definition}-{raw.get('name')}-"
        try:
            entry = msgspec.convert(raw, Entry)
        except msgspec.ValidationError as error:
            self.kept_as_is.update(_accounts_in(raw))
            return self._fault(path, str(error), self._made_by(stem))
        path += f" ({entry.name})"
        for subject in entry.subjects:
            self._add_account(path, subject)
        subjects = list(map(_as_stored, entry.subjects))
        for grant in entry.cluster_role_bindings:
            role = ("ClusterRole", grant.cluster_role)
            self._add_binding(path, binding(LOCAL, "", stem + grant.cluster_role, role, subjects))
        for index, item in enumerate(entry.role_bindings):
            self._add_item(f"{path} roleBindings[{index}]", stem, item, subjects)
        return None

    def _add_account(self, path: str, subject: Subject) -> None:
        if subject.kind != "ServiceAccount" or not subject.namespace:
            return None
        ref = Ref(LOCAL, subject.kind, subject.namespace, subject.name)
        if not (can_exist(ref) and _is_account_name(ref.name)):
            return self._fault(path, f"{ref.short!r} cannot be an account's namespace and name")
        account = Account(ref, True, subject.image_pull_secrets, subject.automount_service_account_token)
        self.accounts.setdefault(ref, account)

    def _add_item(self, path: str, stem: str, item: NamespacedBinding, subjects: list[Json]) -> None:
        if item.cluster_role:
            role, name = ("ClusterRole", item.cluster_role), stem + item.cluster_role
        elif item.role:
            role, name = ("Role", item.role), f"{stem}{item.role}-{item.namespace}"
        else:
            return self._fault(path, "it names neither a role nor a clusterRole", self._made_by(stem, item))
        selector = _selector_of(item)
        if selector is None and not item.namespace:
            return self._fault(
                path, "it has neither a namespace nor a namespaceSelector", self._made_by(stem, item)
            )
        if selector and (fault := selectors.fault_in(selector)):
            return self._fault(
                path, f"its namespaceSelector is not valid: {fault}", self._made_by(stem, item)
            )
        for namespace in self._reader.namespaces_matching(selector) if selector else (item.namespace,):
            self._add_binding(path, binding(LOCAL, namespace, name, role, subjects))

    def _add_binding(self, path: str, desired: Rbac) -> None:
        if not can_exist(desired.ref):
            self._fault(path, f"{desired.ref.short!r} cannot be a binding's namespace and name")
        elif why := _why_refused(desired):
            self._fault(path, why, {desired.ref} & self._reader.held.keys())
        elif self.bindings.setdefault(desired.ref, desired) != desired:
            message = (
                f"{path} asks for a binding named {desired.ref.name}, as an earlier entry does. Rename one."
            )
            self.problems.append(Problem(Reason.CONFLICT, path, message))

    def _made_by(self, stem: str, item: NamespacedBinding | None = None) -> Iterator[Ref]:
        """The bindings that an entry, or one item of it, may have made while it was whole."""
        for ref, seen in self._reader.held.items():
            role = seen.fields.get("roleRef") or {}
            name = f"{stem}{role.get('name')}"
            # By the binding's own role, so that the entry `dev` does not answer for `dev-admin`.
            if not (ref.name == name or (role.get("kind") == "Role" and ref.name.startswith(f"{name}-"))):
                continue
            if item is None or (
                ref.kind == "RoleBinding"
                and (item.cluster_role or item.role) in ("", role.get("name"))
                and (item.namespace in ("", ref.namespace) or _selector_of(item))
            ):
                yield ref

    def _fault(self, path: str, why: str, spare: Iterable[Ref] = ()) -> None:
        kept_as_is = sorted(spare)
        stays = (
            f" Until it is mended, these stay as they are: {some_of([ref.short for ref in kept_as_is], 3)}."
        )
        self.problems.append(
            Problem(Reason.INVALID, path, f"{path} is skipped: {why}.{stays if kept_as_is else ''}")
        )
        self.kept_as_is.update(kept_as_is)


def _why_refused(desired: Rbac) -> str:
    """What the API server's validation of a binding refuses, and the CRD's schema lets through."""
    if desired.fields["roleRef"]["name"] in ("", ".", ".."):
        return f"{desired.fields['roleRef']['name']!r} cannot be a role's name"
    for subject in desired.fields["subjects"]:
        kind, name = subject["kind"], subject.get("name", "")
        if not name or (kind == "ServiceAccount" and not _is_account_name(name)):
            return f"{name!r} cannot be a {kind}'s name"
        if kind == "ServiceAccount" and not (desired.ref.namespace or subject.get("namespace")):
            return f"in a ClusterRoleBinding, the ServiceAccount {name} needs a namespace"
    return ""


def _is_account_name(name: str) -> bool:
    return len(name) <= MAX_NAME and _DNS_SUBDOMAIN.fullmatch(name) is not None


def _accounts_in(entry: Json) -> Iterator[Ref]:
    for subject in entry.get("subjects") or ():
        if subject.get("kind") == "ServiceAccount" and subject.get("namespace"):
            yield Ref(LOCAL, "ServiceAccount", subject["namespace"], subject.get("name", ""))


def _selector_of(item: NamespacedBinding) -> Selector | None:
    """An empty matchLabels counts, and picks every namespace. An empty matchExpressions alone does not."""
    selector = item.namespace_selector
    return (
        selector if selector and (selector.match_labels is not None or selector.match_expressions) else None
    )


def _as_stored(subject: Subject) -> Json:
    group = "" if subject.kind == "ServiceAccount" else RBAC_GROUP
    fields = {"kind": subject.kind, "apiGroup": group, "name": subject.name, "namespace": subject.namespace}
    return {name: value for name, value in fields.items() if value}
