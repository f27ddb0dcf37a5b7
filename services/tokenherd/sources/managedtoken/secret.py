"""From a ManagedToken's `spec.secret` to the template of its Secret."""

from msgspec.structs import replace

from tokenherd.model.api.secret import SecretSpec
from tokenherd.model.marks import CLUSTER_LABEL, MANAGED_BY, PREFIX
from tokenherd.model.objects import Endpoint
from tokenherd.model.refs import LOCAL, Ref
from tokenherd.model.secret_keys import TOKEN_FORMS
from tokenherd.model.tokens import LEGACY_TYPE
from tokenherd.planning.desired import InvalidOwner, SecretTemplate, SourceReader


def secret_template(account: Ref, spec: SecretSpec, reader: SourceReader) -> SecretTemplate:
    _check(spec)
    if spec.adopt:
        return SecretTemplate(account, Endpoint(""), keys=spec.keys, adopt=True)
    external = reader.external if account.cluster == LOCAL else None
    return SecretTemplate(
        account,
        _endpoint(reader.endpoint_of(account.cluster), external, spec),
        spec.mount_path,
        spec.format,
        spec.labels,
        spec.annotations,
        spec.data,
        spec.type or "Opaque",
        spec.keys,
    )


def _check(spec: SecretSpec) -> None:
    """What would do harm if the CRD's rules were missing, and what they cannot afford to check."""
    forged = [
        key for key in (*spec.labels, *spec.annotations) if key.startswith(PREFIX) and key != CLUSTER_LABEL
    ]
    if forged or MANAGED_BY in spec.labels:
        raise InvalidOwner(
            f"spec.secret may not set {', '.join(forged) or MANAGED_BY}: that is tokenherd's own."
        )
    if spec.type == LEGACY_TYPE:
        raise InvalidOwner(f"spec.secret.type may not be {LEGACY_TYPE}.")
    if (spec.keys or spec.adopt) and not set(spec.keys.values()).intersection(TOKEN_FORMS):
        raise InvalidOwner("spec.secret.keys must have a token, kubeconfig or argocd.")
    if twice := sorted(spec.keys.keys() & spec.data.keys()):
        raise InvalidOwner(f"spec.secret has {', '.join(twice)} in both keys and data. Remove one.")


def _endpoint(own: Endpoint, external: Endpoint | None, spec: SecretSpec) -> Endpoint:
    server = spec.server or (external or own).server
    # Our server name, proxy and lack of verification belong to our way in, not to another.
    endpoint = own if server == own.server else Endpoint(server, own.ca_pem)
    ca_pem = spec.ca_bundle or (external.ca_pem if external and server == external.server else "")
    return replace(endpoint, ca_pem=ca_pem, insecure=False) if ca_pem else endpoint
