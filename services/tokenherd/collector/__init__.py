"""Feeds the usage streams, from an API server's audit webhook or from a log."""
