"""An owner's tokens, pieced together from its Secret and its anchors."""

from tokenherd.model.reasons import Reason
from tokenherd.model.refs import Ref
from tokenherd.model.snapshot import Snapshot
from tokenherd.model.tokens import TokenRecord, delivery_in, legacy_id, record_on
from tokenherd.planning.draft import Draft
from tokenherd.planning.renewal import holds


class Ledger:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        token = draft.wanted.token
        self.secret_ref = token.secret if token else None
        at_name = draft.world.get(token.secret) if token else None
        is_ours = at_name and draft.owns(at_name, asked_for=True) and at_name.fields.get("type") == "Opaque"
        self.secret = at_name if is_ours else None
        self.squatter = None if is_ours else at_name
        self.delivery = delivery_in(self.secret) if self.secret else None

        secrets = [seen for ref, seen in draft.owned.items() if ref.kind == "Secret"]
        self.anchors = {seen.ref: seen for seen in secrets if draft.is_anchor(seen.ref)}
        if self.delivery and (anchor := self.anchor_of(self.delivery.token)):
            self.anchors[anchor.ref] = anchor
        self.old_secrets = [s for s in secrets if not draft.is_anchor(s.ref) and s.ref != self.secret_ref]

        deliveries = list(filter(None, [*map(delivery_in, self.old_secrets), self.delivery]))
        # The journal's word can spare an anchor here, and never condemn one.
        ids = {draft.recalled.token_id, *draft.before.tokens}
        ids.update(known for d in deliveries for known in (d.token.id, d.previous))
        anchored = [
            record
            for record in map(record_on, self.anchors.values())
            if record and (record.id in ids or record.replaced_at is not None)
        ]
        on_cluster = {record.id: record for record in (*(d.token for d in deliveries), *anchored)}
        self.delivered = draft.before.tokens | on_cluster
        in_use = [record for record in on_cluster.values() if record.replaced_at is None]
        newest = max(in_use, key=lambda record: record.issued_at, default=None)
        self.current = self.delivery.token if self.delivery else newest

    def anchor_of(self, record: TokenRecord) -> Snapshot | None:
        draft = self._draft
        seen = draft.world.get(record.anchor_ref) if draft.is_anchor(record.anchor_ref) else None
        return seen if seen and (draft.owns(seen) or seen.uid == record.anchor_uid) else None

    def killed_by(self, record: TokenRecord) -> Reason | None:
        if record.account.cluster in self._draft.world.obstacles:
            return None
        account = self._draft.world.get(record.account)
        if account is None or account.terminating or account.uid != record.account_uid:
            return Reason.ACCOUNT_DELETED
        if record.legacy:
            source = self._draft.world.confirm(record.anchor_ref)
            return (
                None
                if source and holds(source, record) and legacy_id(source) == record.id
                else Reason.ANCHOR_DELETED
            )
        return None if holds(self.anchor_of(record), record) else Reason.ANCHOR_DELETED

    def is_alive(self, record: TokenRecord) -> bool:
        return self._draft.now < record.ends_at and self.killed_by(record) is None

    @property
    def live_token(self) -> TokenRecord | None:
        return self.current if self.current and self.is_alive(self.current) else None

    @property
    def evidence(self) -> set[Ref]:
        """All that a decision about tokens rests on."""
        records = [*self.delivered.values(), *filter(None, map(record_on, self.anchors.values()))]
        refs = {*self.anchors, *(seen.ref for seen in self.old_secrets)}
        refs.update(ref for record in records for ref in (record.account, record.anchor_ref))
        if token := self._draft.wanted.token:
            refs.update((token.secret, token.account))
        return refs
