"""Reads the configuration by which the API server calls the admission webhook."""

from tokenherd.kube.errors import ApiError
from tokenherd.kube.http import api
from tokenherd.kube.http.transport import Transport
from tokenherd.manifests.admission.policy import API_VERSION, PLURALS, WEBHOOK, flaw_in
from tokenherd.manifests.admission.webhook import NAME, validating_configuration
from tokenherd.model.objects import Json


async def webhook_version(transport: Transport) -> str:
    """It is never the same after a time with the webhook off. Empty while the webhook can be got around."""
    try:
        found = await api.find(transport, api.collection(API_VERSION, PLURALS[WEBHOOK]), NAME, Json)
    except ApiError as error:
        if error.status == 403:
            return ""
        raise
    if found is None or flaw_in(found, validating_configuration()):
        return ""
    return "{uid}/{resourceVersion}".format_map(found["metadata"])
