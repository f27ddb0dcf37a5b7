"""Rolling workloads, once for each replaced token."""

from collections.abc import Iterator

from tokenherd.model.events.reasons import Reason
from tokenherd.model.kinds import PUSH_SECRET
from tokenherd.model.marks import RESTARTED_FOR
from tokenherd.model.objects import Json
from tokenherd.model.refs import LOCAL
from tokenherd.model.text.names import fingerprint
from tokenherd.planning.audit.events import new_event
from tokenherd.planning.context import PlanContext
from tokenherd.planning.steps import Step, Write
from tokenherd.planning.tokens.state import TokenState


def restart_workloads(context: PlanContext, tokens: TokenState) -> Iterator[Step]:
    """The pod template says which token it was rolled for. Once all are, the status says so too, and they
    are not looked at again: a rollback, or an entry added later, must not roll anything."""
    token, delivery = context.desired.token, tokens.delivery
    # The first token in an adopted Secret replaces one too.
    if not (token and delivery and (delivery.previous or token.template.adopt) and tokens.live_token):
        return
    record = delivery.token
    if context.from_status.restarted_for == record.id:
        return
    # One key for each owner, since a workload may use several tokens.
    key = f"{RESTARTED_FOR}{fingerprint(context.inputs.owner.key, length=10)}"
    issued_at = record.starts_at - context.clock_offset() + context.clock_offset(LOCAL)
    for ref in token.restart:
        workload = context.observed.get_live(ref)
        if workload is None or workload.terminating or workload.created > issued_at + 1:
            continue  # Whatever starts later reads the new token anyway.
        template = workload.fields.get("spec", {}).get("template", {}).get("metadata", {})
        # A PushSecret does not watch its Secret, but pushes when its own metadata changes.
        pushes = ref.kind == PUSH_SECRET.name
        if (workload.annotations if pushes else template.get("annotations") or {}).get(key) != record.id:
            event = new_event(
                context, "workload.restarted", ref, workload.uid, Reason.TOKEN_REPLACED, token_id=record.id
            )
            stamp: Json = {"metadata": {"annotations": {key: record.id}}}
            body = stamp if pushes else {"spec": {"template": stamp}}
            yield Write(ref=ref, seen=workload, body=body, events=(event,))
