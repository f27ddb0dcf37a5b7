"""Reads other clusters' credentials from files and labelled Secrets.

Where a registration is invalid, the result is a string that says why.
"""

import base64
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from tokenherd.kube.auth.credentials import ConnectionConfig
from tokenherd.kube.auth.kubeconfig import inline_config, load_config
from tokenherd.kube.auth.schema import parse_kubeconfig
from tokenherd.kube.decoding import Page, RawObject
from tokenherd.kube.http import api
from tokenherd.kube.http.transport import Transport
from tokenherd.model.api.cluster_labels import LEAVING, ClusterLabels
from tokenherd.model.errors import TokenherdError
from tokenherd.model.marks import CLUSTER_LABEL
from tokenherd.model.refs import LOCAL, is_dns_label
from tokenherd.model.text import versioned_json
from tokenherd.model.tokens import DELIVERY, Delivery


class Registration(Struct, frozen=True):
    """One cluster's credentials, as they were read. Comparing two shows whether they have changed."""

    origin: str
    kubeconfig: bytes
    path: str = ""  # For a file, whose relative paths and plug-ins are trusted.
    own_token: bytes = b""  # One that tokenherd renews for itself.

    def __repr__(self) -> str:
        return f"Registration({self.origin!r})"

    def configs(self) -> list[ConnectionConfig]:
        """In the order to try them."""
        given = (
            load_config(self.path)
            if self.path
            else inline_config(parse_kubeconfig(self.kubeconfig, self.origin), self.origin)
        )
        try:
            # The address and the CA come from the bootstrap Secret. Otherwise a new CA could never be set.
            own = given.with_token(self.own_token)
        except TokenherdError:
            return [given]  # There is none, or it is damaged and the bootstrap token must repair it.
        return [own, given] if own.authorization else [given]


def from_file(path: str) -> Registration | str:
    try:
        return Registration(path, Path(path).expanduser().read_bytes(), path)
    except OSError as error:
        return f"the kubeconfig {path} cannot be read: {error.strerror}"


async def list_secrets(transport: Transport, namespace: str) -> Page[RawObject]:
    path = api.collection("v1", "secrets", namespace)
    return await api.get(transport, path, Page[RawObject], params={"labelSelector": CLUSTER_LABEL})


def from_secrets(secrets: list[RawObject]) -> dict[str, Registration | str]:
    return {name: _choose(name, found) for name, found in by_cluster(secrets).items()}


def by_cluster(secrets: list[RawObject]) -> dict[str, list[RawObject]]:
    grouped = defaultdict(list)
    for secret in secrets:
        grouped[(secret.metadata.labels or {}).get(CLUSTER_LABEL, "")].append(secret)
    return dict(grouped)


def labels_of(secrets: list[RawObject], files: Iterable[str]) -> ClusterLabels:
    """A cluster has the labels of its one bootstrap Secret, whether or not its kubeconfig works."""
    by_name, leaving = {name: {CLUSTER_LABEL: name} for name in files}, []
    for name, found in sorted(by_cluster(secrets).items()):
        match bootstrap_secrets(name, found):
            case [only] if LEAVING in (only.metadata.annotations or {}):
                leaving.append(name)
                by_name.pop(name, None)
            case [only] if name != LOCAL and is_dns_label(name):
                by_name[name] = only.metadata.labels or {}
    return ClusterLabels(dict(sorted(by_name.items())), tuple(leaving))


def bootstrap_secrets(name: str, secrets: list[RawObject]) -> list[RawObject]:
    given = [secret for secret in secrets if not _holds_a_token_for(name, secret)]
    # Prefer an administrator's Secret to one that we delivered for another cluster and that is mislabelled.
    return [secret for secret in given if DELIVERY not in (secret.metadata.annotations or {})] or given


def _choose(name: str, secrets: list[RawObject]) -> Registration | str:
    names = ", ".join(secret.metadata.name for secret in secrets)
    if name == LOCAL or not is_dns_label(name):
        return f"the Secret {names} is labelled with {name!r}, which cannot name another cluster"
    own = [secret for secret in secrets if _holds_a_token_for(name, secret)]
    bootstrap = bootstrap_secrets(name, secrets)
    if len(bootstrap) > 1:
        return f"more than one Secret registers it ({names}): remove the label from all but one"
    chosen = (bootstrap or own)[0]
    origin = f"the Secret {chosen.metadata.namespace}/{chosen.metadata.name}"
    if not (kubeconfig := _value(chosen, "kubeconfig")):
        return f"{origin} has no key named kubeconfig"
    return Registration(origin, kubeconfig, own_token=_value(own[0], "token") if own and bootstrap else b"")


def _holds_a_token_for(cluster: str, secret: RawObject) -> bool:
    delivery = versioned_json.load((secret.metadata.annotations or {}).get(DELIVERY), Delivery)
    return delivery is not None and delivery.token.account.cluster == cluster


def _value(secret: RawObject, key: str) -> bytes:
    return base64.b64decode((secret.data or {}).get(key) or "")
