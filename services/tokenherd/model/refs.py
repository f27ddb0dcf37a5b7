"""The address of an object: which cluster, which kind, which name."""

import re
from typing import Self

from msgspec import Struct

LOCAL = "local"

_DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_OBJECT_NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*")


def is_dns_label(text: str) -> bool:
    return _DNS_LABEL.fullmatch(text) is not None


def is_object_name(text: str) -> bool:
    """As a Secret or a ServiceAccount can have."""
    return len(text) <= 253 and _OBJECT_NAME.fullmatch(text) is not None


class Ref(Struct, frozen=True, order=True, array_like=True, gc=False):
    cluster: str
    kind: str
    namespace: str  # Empty for a cluster-scoped object.
    name: str

    def __str__(self) -> str:
        where = "" if self.cluster == LOCAL else f" on the cluster {self.cluster}"
        return f"{self.kind} {self.short}{where}"

    @property
    def short(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @property
    def key(self) -> str:
        """Reversible, since no part of a Kubernetes name holds a slash."""
        return f"{self.cluster}/{self.kind}/{self.namespace}/{self.name}"

    @classmethod
    def from_key(cls, key: str) -> Self | None:
        parts = key.split("/")
        return cls(*parts) if len(parts) == 4 else None

    @property
    def its_namespace(self) -> "Ref":
        return Ref(self.cluster, "Namespace", "", self.namespace)
