"""ManagedTokenSet: one ManagedToken for each cluster or namespace that matches."""
