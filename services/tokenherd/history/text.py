"""Short descriptions of events, grants and token statuses."""

from tokenherd.history.token_status import TokenStatus
from tokenherd.model.events.types import Event, Grant, Object, Owner
from tokenherd.model.objects import Json
from tokenherd.model.refs import LOCAL


def owner_name(owner: Owner) -> str:
    """One word, for a table."""
    return owner.short if owner.kind == "ManagedToken" else f"{owner.kind.lower()}/{owner.short}"


def account_name(account: Object) -> str:
    cluster = "" if account.cluster == LOCAL else f" on {account.cluster}"
    return f"{account.ref.short}{cluster}, UID {account.uid}"


def about(event: Event) -> str:
    data = event.data
    if data.address is not None:
        words = f"{data.token_id or 'a legacy token'} from {data.address}"
    elif event.what.startswith("token."):
        every = "every token" if event.what == "token.invalidated" else "the token"
        words = data.token_id or f"{every} of {data.object.ref.short}"
    elif event.what == "serviceaccount.replaced":
        words = f"{data.object.ref.short}, was UID {data.previous_uid}"
    elif data.role_ref:
        role = Grant(str(data.role_ref.get("kind")), str(data.role_ref.get("name")), data.object.namespace)
        names = ", ".join(str(subject.get("name")) for subject in (data.subjects or ())[:3])
        words = grant_name(role) + (f", for {names}" if names and data.owner.kind == "RBACDefinition" else "")
    elif data.missing:
        words = f"permissions missing: {len(data.missing)}"
    else:
        words = data.message or data.object.ref.short
    return words if data.confirmed else f"{words} (unconfirmed)"


def asked_by(event: Event) -> str:
    """A field manager is the client's own word, so it is shown as a hint and never as a name."""
    data = event.data
    if data.author:
        who = data.author.username
    else:
        who = f"unknown (field manager: {data.field_manager})" if data.field_manager else ""
    return f'{who or "unknown"}, reason: "{data.request_reason}"' if data.request_reason else who


def grant_name(grant: Grant) -> str:
    return f"{grant.kind} {grant.name} {f'in {grant.namespace}' if grant.namespace else 'cluster-wide'}"


def rule_words(rule: Json) -> str:
    def listed(field: str) -> list[str]:
        return list(map(str, rule.get(field) or ()))

    groups = listed("apiGroups") or [""]
    targets = [f"{resource}.{group}".rstrip(".") for group in groups for resource in listed("resources")]
    names = f" named {', '.join(listed('resourceNames'))}" if listed("resourceNames") else ""
    return f"{', '.join(listed('verbs'))} on {', '.join(targets + listed('nonResourceURLs'))}{names}"


def status_words(token: TokenStatus) -> str:
    if token.state == "alive":
        return f"alive until {token.expires_at}" if token.expires_at else "alive, with no expiry"
    when = f" at {token.ended_at}" if token.ended_at else ""
    return token.state + when + (f" ({token.end_reason})" if token.end_reason else "")
