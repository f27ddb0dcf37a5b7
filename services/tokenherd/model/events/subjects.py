"""NATS subjects. A name goes into one only escaped, so it can never act as a separator or a wildcard."""

import re

from tokenherd.model.events.types import Event
from tokenherd.model.refs import Ref
from tokenherd.model.text.names import fit

_UNSAFE = re.compile(r"[^a-z0-9-]+")
_LONGEST_NAME = 300  # RBAC names have no limit of their own, and a protocol line has.


def escape(text: str) -> str:
    return _UNSAFE.sub(lambda run: "".join(f"%{byte:02X}" for byte in run[0].encode()), text) or "_"


def of_ref(ref: Ref) -> str:
    """`<cluster>.<kind>.<namespace>.<name>`"""
    name = escape(ref.name) if len(ref.name) <= 253 else fit(escape(ref.name), limit=_LONGEST_NAME) + "_"
    return f"{escape(ref.cluster)}.{escape(ref.kind.lower())}.{escape(ref.namespace)}.{name}"


def of_event(event: Event, cluster: str) -> str:
    owner = event.data.owner
    parts = (*event.what.split(".", 1), cluster, owner.namespace, owner.kind.lower(), owner.name)
    return ".".join(("tokenherd.audit", *map(escape, parts)))
