"""The permissions that someone lacks to install some manifests."""

from collections.abc import Mapping

from tokenherd.model.permissions import Kinds, Subject, Verdict
from tokenherd.preflight.input.manifests import read_manifests
from tokenherd.preflight.limits import GATE
from tokenherd.preflight.rbac.evaluator import Evaluator
from tokenherd.preflight.rbac.objects import Rbac
from tokenherd.preflight.report.verdict import verdict_of
from tokenherd.preflight.required.installers import kubectl_requests
from tokenherd.preflight.required.permissions import as_replaced, place, required_by


def check(
    manifests: Mapping[str, bytes], subject: Subject, namespace: str, kinds: Kinds, rbac: Rbac
) -> Verdict:
    """The gate's check. `namespace` is for objects that name none. `rbac` is only read.

    Raises InvalidInput if the manifests do not parse, hold no object, use an unknown kind or pass a limit.
    """
    bundle = place(read_manifests(manifests.items(), GATE), namespace, kinds)
    required = required_by(bundle, rbac, GATE)
    required.requests.extend(kubectl_requests(bundle))
    return verdict_of(required, Evaluator(subject, rbac, as_replaced(rbac, bundle), GATE), GATE)
