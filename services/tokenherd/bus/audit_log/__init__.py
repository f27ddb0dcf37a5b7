"""TOKENHERD_AUDIT: the log of public events."""
