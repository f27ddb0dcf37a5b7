"""The guard: admission policies that let an author ask tokenherd only for what they could do directly."""

from collections.abc import Iterable

from tokenherd.manifests.admission.kubesphere import kubesphere_guard
from tokenherd.manifests.admission.managedtoken import managed_token_guard
from tokenherd.manifests.admission.managedtokenset import managed_token_set_guard
from tokenherd.manifests.admission.webhook import guard_with_webhook
from tokenherd.model.objects import Json

GUARDS = {
    "managedtoken": managed_token_guard,
    "managedtokenset": managed_token_set_guard,
    "kubesphere": kubesphere_guard,
}


def guard_for(sources: Iterable[str], *, webhook: bool = False) -> list[Json]:
    """Policies and their bindings. The other sources' owners are not a tenant's to write."""
    guards = GUARDS | {"managedtoken": guard_with_webhook} if webhook else GUARDS
    return [document for name in sources if name in guards for document in guards[name]()]
