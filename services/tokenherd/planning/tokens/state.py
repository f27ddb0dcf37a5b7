"""An owner's tokens, pieced together from its Secret and its anchors."""

from functools import cached_property

from tokenherd.model.api.managedtoken import LiveToken
from tokenherd.model.events.reasons import Reason
from tokenherd.model.events.types import instant_of
from tokenherd.model.kinds import signing_keys_of
from tokenherd.model.objects import Snapshot
from tokenherd.model.refs import Ref
from tokenherd.model.tokens import (
    LEGACY_INVALID,
    LEGACY_TYPE,
    Requests,
    TokenRecord,
    delivery_in,
    legacy_id,
    record_on,
)
from tokenherd.planning.context import PlanContext
from tokenherd.planning.lookups import IsRefused
from tokenherd.planning.tokens.renewal import holds

# The API server accepts a token for a minute after its anchor's deletionTimestamp, which is rounded down.
FINALIZER_GRACE = 61


class TokenState:
    def __init__(self, context: PlanContext) -> None:
        self._context = context
        token = context.desired.token
        if token and token.account.cluster not in context.observed.clock_offsets:
            context.observed.get_live(token.account)  # Any answer tells the server's time.
        at_name = context.observed.get(token.secret) if token else None
        adopts = token is not None and token.template.adopt
        is_marked = at_name and context.ownership.owns(at_name, asked_for=not adopts)
        is_ours = (
            at_name
            and is_marked
            and at_name.fields.get("type") != LEGACY_TYPE
            and context.observed.installation.has_adopted(at_name) == adopts
        )
        self.secret = at_name if is_ours else None
        # Other people's Secrets are not in the cache.
        self.to_adopt = (
            context.observed.get_live(token.secret) if token and adopts and not is_marked else None
        )
        self.conflicting = None if is_ours or self.to_adopt else at_name
        self.delivery = delivery_in(self.secret) if self.secret else None

        secrets = [seen for ref, seen in context.ownership.owned.items() if ref.kind == "Secret"]
        self.anchors = {seen.ref: seen for seen in secrets if context.ownership.is_anchor(seen.ref)}
        if self.delivery and (anchor := self.anchor_of(self.delivery.token)):
            self.anchors[anchor.ref] = anchor
        self.old_secrets = [
            seen
            for seen in secrets
            if not context.ownership.is_anchor(seen.ref) and not (token and seen.ref == token.secret)
        ]

        deliveries = list(filter(None, [*map(delivery_in, self.old_secrets), self.delivery]))
        # The journal can keep an anchor here, but never cause its deletion.
        self._known_ids = {
            context.from_status.token_id,
            *context.before.tokens,
            *(t.id for t in context.from_status.live_tokens),
        }
        self._known_ids.update(known for d in deliveries for known in (d.token.id, d.previous))
        self._on_anchors = {ref: self._credible_record_on(seen) for ref, seen in self.anchors.items()}
        anchored = [
            record
            for record in self._on_anchors.values()
            if record and (record.id in self._known_ids or record.replaced_at is not None)
        ]
        on_cluster = {record.id: record for record in (*(d.token for d in deliveries), *anchored)}
        self.delivered = context.before.tokens | on_cluster
        in_use = [record for record in on_cluster.values() if record.replaced_at is None]
        newest = max(in_use, key=lambda record: record.issued_at, default=None)
        self.current = self.delivery.token if self.delivery else newest

    def anchor_of(self, record: TokenRecord) -> Snapshot | None:
        context = self._context
        seen = (
            context.observed.get(record.anchor_ref)
            if context.ownership.is_anchor(record.anchor_ref)
            else None
        )
        return seen if seen and (context.ownership.owns(seen) or seen.uid == record.anchor_uid) else None

    def record_for(self, anchor: Snapshot) -> TokenRecord | None:
        """Its own, or if that was wiped, the one that is known of it."""
        known = (record for record in self.delivered.values() if record.anchor_ref == anchor.ref)
        return self._on_anchors[anchor.ref] or next((record for record in known if not record.legacy), None)

    def killed_by(self, record: TokenRecord) -> Reason | None:
        observed = self._context.observed
        if record.account.cluster in observed.unavailable:
            return None
        account = observed.get(record.account)
        if account is None or account.terminating or account.uid != record.account_uid:
            return Reason.ACCOUNT_DELETED
        if record.legacy:
            source = observed.get_live(record.anchor_ref)
            if not (source and holds(source, record) and legacy_id(source) == record.id):
                return Reason.ANCHOR_DELETED
            return Reason.LEGACY_TOKEN_INVALIDATED if source.labels.get(LEGACY_INVALID) else None
        if not holds(self.anchor_of(record), record):
            return Reason.ANCHOR_DELETED
        return Reason.SIGNING_KEY_RETIRED if record.key_id in self.retired_keys else None

    def is_alive(self, record: TokenRecord) -> bool:
        return self._context.server_now < record.ends_at and self.killed_by(record) is None

    @cached_property
    def retired_keys(self) -> set[str]:
        """A key is retired if its cluster no longer publishes it, and refuses the token that it signed."""
        observed, secret, delivery = self._context.observed, self.secret, self.delivery
        if secret and delivery and delivery.token.key_id:
            cluster, key_id = delivery.token.account.cluster, delivery.token.key_id
            for read in (observed.get, observed.get_live):
                published = read(signing_keys_of(cluster))
                if published is None or key_id in published.fields["keys"]:
                    return observed.retired_keys
            if observed.look_up(IsRefused(cluster, secret.ref, secret.version, delivery.audiences)):
                observed.retired_keys.add(key_id)
            else:
                self._context.requeue_at(self._context.now + 60)
        return observed.retired_keys

    @property
    def live_token(self) -> TokenRecord | None:
        return self.current if self.current and self.is_alive(self.current) else None

    @property
    def dying(self) -> list[tuple[TokenRecord, float]]:
        """Those whose anchor is deleted, but held by a finalizer. Each still works until the time given."""
        held = ((record, self.anchors.get(record.anchor_ref)) for record in self.delivered.values())
        return [
            (record, until)
            for record, anchor in held
            if anchor and anchor.terminating and anchor.uid == record.anchor_uid
            if self._context.server_now < (until := min(anchor.deleted_at + FINALIZER_GRACE, record.ends_at))
            if (account := self._context.observed.get(record.account)) and account.uid == record.account_uid
        ]

    @property
    def live_tokens(self) -> tuple[LiveToken, ...]:
        alive = (*filter(self.is_alive, self.delivered.values()), *(record for record, _ in self.dying))
        known = [LiveToken(record.id, record.anchor_ref.key, record.expires_at or None) for record in alive]
        return tuple(sorted((*known, *self.known_only_from_status), key=lambda token: token.id))

    @property
    def known_only_from_status(self) -> list[LiveToken]:
        """Those that only the status knows of: legacy ones, and any on a cluster that cannot be read."""
        context, found = self._context, []
        for token in context.from_status.live_tokens:
            if token.id in self.delivered or (anchor := token.anchor_ref) is None:
                continue
            if token.expires_at and instant_of(token.expires_at).timestamp() <= context.server_now:
                continue
            source = None if token.expires_at else context.observed.get_live(anchor)
            works = source and legacy_id(source) == token.id and not source.labels.get(LEGACY_INVALID)
            if works or anchor.cluster in context.observed.unavailable:
                found.append(token)
        return found

    @property
    def requests(self) -> Requests:
        """What a token must have been issued under. Taking an annotation away takes nothing back."""
        asked = self._context.desired.token.requests if self._context.desired.token else Requests()
        handled = self.current.requests if self.current else Requests()
        return Requests(asked.rotate or handled.rotate, asked.revoke or handled.revoke)

    def is_revoked(self, record: TokenRecord) -> bool:
        """Whether a request asks for this token's death."""
        token, revoke = self._context.desired.token, self.requests.revoke
        return bool(token and record.id == token.revoke_token) or bool(
            revoke and record.requests.revoke != revoke
        )

    @property
    def evidence(self) -> set[Ref]:
        """All that a decision about tokens rests on."""
        records = [*self.delivered.values(), *filter(None, map(self.record_for, self.anchors.values()))]
        refs = {*self.anchors, *(seen.ref for seen in self.old_secrets)}
        refs.update(ref for record in records for ref in (record.account, record.anchor_ref))
        refs.update(ref for token in self._context.from_status.live_tokens if (ref := token.anchor_ref))
        if token := self._context.desired.token:
            refs.update((token.secret, token.account))
        return refs

    def _credible_record_on(self, anchor: Snapshot) -> TokenRecord | None:
        """A copy of an anchor, restored or forged, has another UID than the one that it records."""
        context, record = self._context, record_on(anchor)
        if (
            record is None
            or (record.anchor_ref, record.anchor_uid) != (anchor.ref, anchor.uid)
            or record.legacy
        ):
            return None
        is_expected = context.ownership.is_expected_at(anchor.ref)
        for_our_owner = record.owner_uid in (context.state.owner_uid, context.before.owner_uid)
        return record if is_expected or for_our_owner or record.id in self._known_ids else None
