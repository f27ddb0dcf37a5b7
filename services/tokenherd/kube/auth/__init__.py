"""Kubeconfigs, credentials and TLS, as kubectl has them."""
