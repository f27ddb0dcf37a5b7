"""The admission webhook: it judges grants as Kubernetes does, applies the limits, and records authors."""
