"""ManagedToken, tokenherd's own API."""
