"""Which client last wrote an owner's spec, and each of its requests, going by its managedFields."""

import msgspec
from msgspec import Raw, Struct, field

from tokenherd.model.api.authors import SPEC
from tokenherd.model.kinds import REQUESTS


class _Metadata(Struct):
    annotations: dict[str, Raw] = field(default={}, name="f:annotations")


class _Fields(Struct):
    spec: dict[str, Raw] | None = field(default=None, name="f:spec")
    metadata: _Metadata = field(default_factory=_Metadata, name="f:metadata")


class _Entry(Struct, rename="camel"):
    manager: str = ""
    time: str = ""
    fields_v1: _Fields = field(default_factory=_Fields)


_ENTRIES = msgspec.json.Decoder(list[_Entry])


def field_managers(managed_fields: Raw) -> dict[str, str]:
    """A client names itself, and can write managedFields too. So this is only ever a hint."""
    try:
        entries = _ENTRIES.decode(managed_fields)
    except (ValueError, RecursionError):
        return {}
    managers = {}
    # Times are in whole seconds. Within one, the client that made the object is the one with more fields.
    for entry in sorted(entries, key=lambda entry: (entry.time, -len(entry.fields_v1.spec or ()))):
        fields = entry.fields_v1
        if fields.spec is not None:
            managers[SPEC] = entry.manager
        managers |= {each: entry.manager for each in REQUESTS if f"f:{each}" in fields.metadata.annotations}
    return managers
