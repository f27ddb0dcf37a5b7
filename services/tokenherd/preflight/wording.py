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


def some_of(things: Sequence[str], at_most: int) -> str:
    more = f" and {len(things) - at_most} more" if len(things) > at_most else ""
    return ", ".join(things[:at_most]) + more


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def printable(text: str) -> str:
    """A name may hold line breaks and terminal escapes."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)
