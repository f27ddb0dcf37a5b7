"""An audit event in one sentence, for logs and Kubernetes Events."""

from tokenherd.model.events.types import Event


def narrate(event: Event) -> str:
    data = event.data
    subject = data.object.ref
    match event.what:
        case "serviceaccount.replaced":
            return f"{subject} was replaced: its UID was {data.previous_uid} and is {data.object.uid}."
        case "token.issued":
            expiry = f"expires at {data.expires_at}" if data.expires_at else "never expires"
            return f"Issued token {data.token_id} for {subject}. It {expiry}."
        case "token.invalidated":
            which = f"Token {data.token_id}" if data.token_id else "Every token"
            return f"{which} of {subject} no longer works."
        case "token.revoked":
            return f"Revoked token {data.token_id} of {subject}."
        case "token.discovered":
            holder = f"{data.owner.kind} {data.owner.short}"
            return (
                f"{holder} holds token {data.token_id} of ServiceAccount {subject.short}. It is {data.state}."
            )
        case "token.expiring" if data.owner.is_holder:
            return f"Token {data.token_id} of ServiceAccount {subject.short} expires at {data.expires_at}."
        case "token.expiring":
            return (
                f"Token {data.token_id} of {subject} is overdue for renewal. It expires at {data.expires_at}."
            )
        case "access.expired":
            return f"The access ended at {data.expires_at}, so its tokens are revoked and its grants removed."
        case "reconcile.recovered":
            return "Everything is in place again."
    return data.message or f"{event.what.partition('.')[2].capitalize()} {subject}."
