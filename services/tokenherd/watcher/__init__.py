"""The watcher: it turns changes on the clusters into cache entries and reconcile requests."""
