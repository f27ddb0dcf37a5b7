"""The reconciler: workers that take reconcile requests, and bring each owner to its desired state."""
