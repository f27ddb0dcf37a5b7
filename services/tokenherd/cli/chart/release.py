"""Finds a release of the Helm chart by its labels."""

from msgspec import Struct

from tokenherd.kube.decoding import Page
from tokenherd.kube.errors import ApiError
from tokenherd.kube.http import api
from tokenherd.kube.http.transport import Transport
from tokenherd.model.errors import TokenherdError
from tokenherd.model.kinds import RBAC_GROUP
from tokenherd.model.objects import Json

USUAL_NAMESPACE = "tokenherd"
_APP, _INSTANCE, _COMPONENT = (f"app.kubernetes.io/{key}" for key in ("name", "instance", "component"))


class Release(Struct, frozen=True):
    namespace: str
    instance: str  # Helm's name for it. Empty if the caller could read nothing that has it.
    accounts: dict[str, str]  # By service, the name of its ServiceAccount.
    deployments: dict[str, Json] | None  # By service. None if the caller may not list them.

    def container(self, service: str) -> Json:
        found = (self.deployments or {}).get(service)
        return found["spec"]["template"]["spec"]["containers"][0] if found else {}

    def setting(self, variable: str) -> str | None:
        given = {each["name"]: each.get("value") for each in self.container("reconciler").get("env", ())}
        return given.get(variable)


async def find_release(transport: Transport, name: str | None, namespace: str | None) -> Release:
    """If there is none, the result names where one would be, and has no accounts.

    Any tenant can put the chart's labels on a pod. So a namespace is searched only if the caller names it, it
    is the usual one, or a ClusterRoleBinding leads there.
    """
    accounts: dict[tuple[str, str], dict[str, str]] = {}
    for binding in await labelled(transport, f"{RBAC_GROUP}/v1", "clusterrolebindings") or ():
        labels = binding["metadata"]["labels"]
        for subject in binding.get("subjects") or ():
            if (its := subject.get("namespace")) and namespace in (None, its):
                services = accounts.setdefault((its, labels.get(_INSTANCE, "")), {})
                services[labels.get(_COMPONENT, "")] = subject["name"]
    places = {place: services for place, services in accounts.items() if "reconciler" in services}
    found = [
        await _read(transport, *place, services)
        for place, services in (places or {(namespace or USUAL_NAMESPACE, ""): {}}).items()
    ]
    named = [each for each in found if (each.setting("TOKENHERD_NAME") or "default") == (name or "default")]
    if len(found) == 1 and not (name and found[0].deployments and not named):
        return found[0]
    if len(named) == 1:
        return named[0]
    choices = (f"{each.setting('TOKENHERD_NAME') or 'default'} in {each.namespace}" for each in found)
    raise TokenherdError(
        f"choose an installation with --name or TOKENHERD_NAMESPACE; this cluster has {', '.join(choices)}"
    )


async def _read(transport: Transport, namespace: str, instance: str, accounts: dict[str, str]) -> Release:
    listed = await labelled(transport, "apps/v1", "deployments", namespace, instance)
    deployments = {each["metadata"]["labels"].get(_COMPONENT, ""): each for each in listed or ()}
    in_use = {
        service: each["spec"]["template"]["spec"].get("serviceAccountName", "default")
        for service, each in deployments.items()
    }
    return Release(namespace, instance, accounts | in_use, None if listed is None else deployments)


async def labelled(
    transport: Transport,
    api_version: str,
    plural: str,
    namespace: str = "",
    instance: str = "",
    component: str = "",
) -> list[Json] | None:
    """The chart's objects. None if the caller may not list them."""
    labels = {_APP: "tokenherd", _INSTANCE: instance, _COMPONENT: component}
    params = {"labelSelector": ",".join(f"{key}={value}" for key, value in labels.items() if value)}
    try:
        page = await api.get(
            transport, api.collection(api_version, plural, namespace), Page[Json], params=params
        )
    except ApiError as error:
        if error.status == 403:
            return None
        raise
    return page.items or []
