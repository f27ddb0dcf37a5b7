"""Whether what a cluster has of the guard refuses all that this version's would."""

from tokenherd.model.guard.policy import POLICY
from tokenherd.model.snapshot import Json

_DECISIVE = ("failurePolicy", "matchConstraints", "matchConditions", "variables", "validations", "paramKind")


def flaw_in(installed: Json, expected: Json) -> str:
    """Empty if there is none. An older policy does not know a newer version's fields."""
    spec, wanted = installed.get("spec") or {}, expected["spec"]
    if expected["kind"] == POLICY:
        differs = any(spec.get(part) != wanted.get(part) for part in _DECISIVE)
        return "is not the one of this version of tokenherd" if differs else ""
    if spec.get("policyName") != wanted["policyName"] or "Deny" not in spec.get("validationActions", ()):
        return "does not deny by its policy"
    limits = spec.get("matchResources") or {}
    is_narrowed = any(value for name, value in limits.items() if name != "matchPolicy")
    return "applies to only some objects" if is_narrowed else ""
