"""The permissions that someone lacks to install some manifests."""

from collections.abc import Mapping

from tokenherd.model.permissions import Kinds, Subject, Verdict
from tokenherd.preflight.installers import kubectl_requests
from tokenherd.preflight.limits import GATE
from tokenherd.preflight.manifests import read_manifests
from tokenherd.preflight.needs import as_replaced, needs_of, place
from tokenherd.preflight.rbac import Rbac
from tokenherd.preflight.rights import Rights
from tokenherd.preflight.verdict import judge


def check(
    manifests: Mapping[str, bytes], subject: Subject, namespace: str, kinds: Kinds, rbac: Rbac
) -> Verdict:
    """The gate's check. `namespace` is for objects that name none. `rbac` is only read.

    Raises InvalidInput if the manifests do not parse, hold no object, use an unknown kind or pass a limit.
    """
    bundle = place(read_manifests(manifests.items(), GATE), namespace, kinds)
    needs = needs_of(bundle, rbac, GATE)
    needs.requests.extend(kubectl_requests(bundle))
    return judge(needs, Rights(subject, rbac, as_replaced(rbac, bundle), GATE), GATE)
