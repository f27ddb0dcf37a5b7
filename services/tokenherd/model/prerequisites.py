"""What an administrator installs before tokenherd runs."""

from tokenherd.model.crd import managed_token_crd
from tokenherd.model.guard import guard_for
from tokenherd.model.guard.user_roles import user_roles
from tokenherd.model.snapshot import Json


def prerequisites(sources: tuple[str, ...]) -> list[Json]:
    """In the order to apply them: the guard is there before anyone is given the right to write."""
    return [managed_token_crd(), *guard_for(sources), *(user_roles() if "managedtoken" in sources else ())]
