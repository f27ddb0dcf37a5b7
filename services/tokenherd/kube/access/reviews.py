"""SubjectAccessReviews, which ask all of an API server's authorisers about one permission at a time."""

from collections.abc import Iterable
from typing import TypeVar

from msgspec import Struct

from tokenherd.concurrency import for_each
from tokenherd.kube.http import api
from tokenherd.kube.http.transport import Transport
from tokenherd.model.objects import Json
from tokenherd.model.permissions import Permission, Subject

T = TypeVar("T")

AT_ONCE = 32

_AUTHORIZATION = "authorization.k8s.io/v1"
_TIMEOUT = 60


class Answer(Struct, frozen=True):
    allowed: bool
    reason: str = ""

    @property
    def by_rbac(self) -> bool:
        return self.allowed and self.reason.startswith("RBAC: allowed by")


class _Review(Struct):
    status: Answer


class _User(Struct):
    username: str = ""
    groups: tuple[str, ...] = ()


class _Identity(Struct, rename="camel"):
    user_info: _User


class _SelfReview(Struct):
    status: _Identity


async def review(
    transport: Transport, subject: Subject | None, permissions: Iterable[Permission], **details: object
) -> dict[Permission, Answer]:
    """With no subject it asks about the caller, which anyone may do. `details` are uid and extra."""
    kind = "SubjectAccessReview" if subject else "SelfSubjectAccessReview"
    who = {"user": subject.user, "groups": subject.groups, **details} if subject else {}
    answers = {}

    async def ask(permission: Permission) -> None:
        spec = who | _attributes(permission)
        answers[permission] = (await _post(transport, _AUTHORIZATION, kind, {"spec": spec}, _Review)).status

    await for_each(permissions, ask, AT_ONCE)
    return answers


async def read_caller(transport: Transport) -> Subject:
    answer = await _post(transport, "authentication.k8s.io/v1", "SelfSubjectReview", {}, _SelfReview)
    return Subject(answer.status.user_info.username, answer.status.user_info.groups)


def _attributes(permission: Permission) -> Json:
    if permission.url:
        return {"nonResourceAttributes": {"path": permission.url, "verb": permission.verb}}
    resource, _, subresource = permission.resource.partition("/")
    return {
        "resourceAttributes": {
            "namespace": permission.namespace,
            "group": permission.group,
            "resource": resource,
            "subresource": subresource,
            "name": permission.name,
            "verb": permission.verb,
        }
    }


async def _post(transport: Transport, api_version: str, kind: str, fields: Json, into: type[T]) -> T:
    path, body = api.collection(api_version, f"{kind.lower()}s"), {"apiVersion": api_version, "kind": kind}
    return await api.send(transport, "POST", path, body | fields, into, timeout=_TIMEOUT)
