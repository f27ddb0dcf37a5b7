"""Prometheus metrics. No label grows with the fleet."""

from prometheus_client import Counter, Gauge, Histogram

CHANGES = Counter("tokenherd_changes", "Changes that the watcher published.", ["kind"])
AUDIT_EVENTS = Counter("tokenherd_audit_events", "Audit events published.", ["type"])
PASSES = Histogram("tokenherd_pass_duration_seconds", "How long a pass over one owner took.", ["result"])
IN_HAND = Gauge("tokenherd_messages_in_hand", "Changes and owners that this reconciler is working on.")
