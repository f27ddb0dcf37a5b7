"""AdmissionReview, with only the fields that the webhook reads."""

import base64

import msgspec
from msgspec import Struct

from tokenherd.model.objects import Json
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.text.phrases import shortened


class UserInfo(Struct, frozen=True):
    username: str = ""
    uid: str = ""
    groups: tuple[str, ...] = ()
    # An authorizer may judge by these, as by OpenShift's scopes.
    extra: dict[str, tuple[str, ...] | None] = {}


class _Metadata(Struct, frozen=True):
    name: str = ""
    generation: int = 0
    annotations: dict[str, str] | None = None


class Written(Struct, frozen=True):
    metadata: _Metadata
    kind: str
    spec: Json = {}

    @property
    def annotations(self) -> dict[str, str]:
        return self.metadata.annotations or {}


class Request(Struct, frozen=True, rename="camel"):
    uid: str
    user_info: UserInfo
    namespace: str
    object: Written
    old_object: Written | None = None

    @property
    def owner(self) -> Ref:
        return Ref(LOCAL, self.object.kind, self.namespace, self.object.metadata.name)

    @property
    def asks_for_something(self) -> bool:
        """As the guard's policies decide it: all but an update that at most switches `disabled` on."""
        if self.old_object is None:
            return True
        new, old = ({"disabled": False} | each.spec for each in (self.object, self.old_object))
        return new not in (old, old | {"disabled": True})


class Review(Struct):
    request: Request


def verdict(request: Request, refusal: str) -> bytes:
    if not refusal:
        return _response(request, allowed=True)
    message = shortened(refusal)
    return _response(request, allowed=False, status={"code": 403, "reason": "Forbidden", "message": message})


def annotated(request: Request, annotations: dict[str, str]) -> bytes:
    if annotations == request.object.annotations:
        return _response(request, allowed=True)
    patch = msgspec.json.encode([{"op": "add", "path": "/metadata/annotations", "value": annotations}])
    return _response(request, allowed=True, patchType="JSONPatch", patch=base64.b64encode(patch).decode())


def _response(request: Request, **fields: object) -> bytes:
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
    return msgspec.json.encode(review | {"response": {"uid": request.uid, **fields}})
