"""The guard: admission policies that let an author ask tokenherd only for what they could do directly."""

from collections.abc import Iterable

from tokenherd.manifests.admission.kubesphere import kubesphere_guard
from tokenherd.manifests.admission.managedtoken import managed_token_guard
from tokenherd.model.objects import Json

GUARDS = {"managedtoken": managed_token_guard, "kubesphere": kubesphere_guard}


def guard_for(sources: Iterable[str]) -> list[Json]:
    """Policies and their bindings. The other sources' owners are not a tenant's to write."""
    return [document for name in sources if name in GUARDS for document in GUARDS[name]()]
