"""Permissions in words."""

from collections.abc import Sequence

from tokenherd.model.permissions import Permission


def target(permission: Permission) -> str:
    """As `kubectl auth can-i --list` writes it: deployments.apps/scale."""
    plural, slash, subresource = permission.resource.partition("/")
    return (
        permission.url or f"{plural}{'.' if permission.group else ''}{permission.group}{slash}{subresource}"
    )


def spelled(permission: Permission) -> str:
    name = f" named {permission.name}" if permission.name else ""
    scope = f"in {permission.namespace}" if permission.namespace else "cluster-wide"
    return f"{permission.verb} {target(permission)}{name} {scope}"


def spelled_some(permissions: Sequence[Permission], at_most: int) -> str:
    """Not `some_of`, which would need the text of every one, and there can be millions."""
    more = f" and {len(permissions) - at_most} more" if len(permissions) > at_most else ""
    return ", ".join(map(spelled, permissions[:at_most])) + more
