"""What the webhook answers to a write."""

from collections.abc import Iterator
from weakref import WeakValueDictionary

import anyio
import msgspec
import structlog

from tokenherd.kube.access.reviews import review
from tokenherd.kube.access.webhook_configuration import webhook_version
from tokenherd.kube.errors import KubeError
from tokenherd.kube.http.transport import Transport
from tokenherd.manifests.crd import managed_token_crd
from tokenherd.model.api.managedtoken import Spec
from tokenherd.model.kinds import MANAGED_TOKEN_SET
from tokenherd.model.objects import Json
from tokenherd.model.permissions import Subject
from tokenherd.model.settings import Settings
from tokenherd.model.text.phrases import some_of
from tokenherd.sources.managedtokenset.template import sample_of
from tokenherd.webhook.authorship import has_true_authors, with_authors
from tokenherd.webhook.grants import Comparison, Grant, grants_in
from tokenherd.webhook.rbac_cache import RbacCache
from tokenherd.webhook.review import Request

# Both are within the time that the API server waits.
JUDGE_SECONDS, RECORD_SECONDS = 8, 2

_SPEC_SCHEMA = managed_token_crd()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]

log = structlog.get_logger(service="webhook")


class Admission:
    def __init__(self, settings: Settings, transport: Transport, rbac: RbacCache) -> None:
        self._settings, self._transport, self._rbac = settings, transport, rbac
        self._turns = WeakValueDictionary[str, anyio.Semaphore]()

    async def annotations_for(self, request: Request) -> dict[str, str]:
        with anyio.fail_after(RECORD_SECONDS):
            version = await webhook_version(self._transport)
        if not version:
            log.warning("no author will be believed: the webhook's configuration is unreadable or changed")
        return with_authors(request, version)

    async def refusal_of(self, request: Request) -> str:
        """Empty if the write is allowed."""
        if not has_true_authors(request):
            return (
                "Its author was not recorded. Try again. If this lasts, an administrator must check the "
                "MutatingWebhookConfiguration tokenherd."
            )
        if not request.asks_for_something:
            return ""
        if request.object.kind == MANAGED_TOKEN_SET.name:
            return self._refusal_of_set(request)
        # During an upgrade the CRD is new first, and a field that is not understood here may grant.
        if unknown := list(_unknown_fields(request.object.spec, _SPEC_SCHEMA, "spec")):
            return f"This version of tokenherd's webhook does not know {some_of(unknown, 5)}. Upgrade it."
        try:
            spec = msgspec.convert(request.object.spec, Spec)
            past_limits = self._settings.limits.exceeded_by(spec, request.namespace)
        except ValueError as error:
            return f"The spec is not valid: {error}."
        grants = grants_in(spec, request.owner, self._settings.name)
        try:
            with anyio.fail_after(JUDGE_SECONDS):
                lacks = await self._lacks(request, grants) if grants else []
        except (KubeError, TimeoutError) as error:
            return f"Your permissions could not be read: {str(error) or 'it took too long'}. Try again."
        return " ".join((*past_limits.values(), *lacks))

    def _refusal_of_set(self, request: Request) -> str:
        """Its grants are left to its policies, which the webhook does not relax."""
        spec = request.object.spec
        try:
            namespace = "" if "namespaceSelector" in spec else request.namespace
            past_limits = self._settings.limits.exceeded_by(sample_of(spec).spec, namespace)
        except ValueError as error:
            return f"The spec is not valid: {error}."
        return " ".join(f"spec.template.{sentence}" for sentence in past_limits.values())

    async def _lacks(self, request: Request, grants: list[Grant]) -> list[str]:
        user = request.user_info
        author = Subject(user.username, user.groups)
        # One comparison at a time for each namespace, so that a tenant's costly specs delay mostly their own.
        async with self._turns.setdefault(request.namespace, anyio.Semaphore(1)):
            rbac = await self._rbac.copy_of(grant.namespace for grant in grants)
            comparison = await anyio.to_thread.run_sync(Comparison, grants, author, rbac)
        answers = await review(self._transport, author, comparison.questions, uid=user.uid, extra=user.extra)
        return comparison.refusals({asked for asked, answer in answers.items() if answer.allowed})


def _unknown_fields(value: object, schema: Json, path: str) -> Iterator[str]:
    if isinstance(value, list) and "properties" in schema.get("items", ()):
        for index, item in enumerate(value):
            yield from _unknown_fields(item, schema["items"], f"{path}[{index}]")
    elif isinstance(value, dict) and "properties" in schema:
        for name, inner in value.items():
            if name in schema["properties"]:
                yield from _unknown_fields(inner, schema["properties"][name], f"{path}.{name}")
            else:
                yield f"{path}.{name}"
