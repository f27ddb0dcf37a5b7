"""What the author of KubeSphere's role annotation must be allowed."""

from tokenherd.manifests.admission.policy import permission, policy_with_binding
from tokenherd.model.kinds import ACCOUNT, KUBESPHERE_ROLE, RBAC_GROUP
from tokenherd.model.objects import Json

_ASKED, _ASKED_BEFORE = (
    f"{account}.metadata.?annotations[?'{KUBESPHERE_ROLE}'].orValue('')"
    for account in ("object", "oldObject")
)


def kubesphere_guard() -> list[Json]:
    field = f"the annotation {KUBESPHERE_ROLE}"
    # The annotation stands for whichever of two Roles exists, now or later, so both are asked about.
    roles = ("variables.role", "'kubesphere:iam:' + variables.role")
    return policy_with_binding(
        "tokenherd-kubesphere",
        ACCOUNT,
        when=f"{_ASKED} != '' && (oldObject == null || {_ASKED} != {_ASKED_BEFORE})",
        variables={"role": _ASKED},
        validations=[
            permission(field, "bind", RBAC_GROUP, "'roles'", namespace="request.namespace", name=role)
            for role in roles
        ],
    )
