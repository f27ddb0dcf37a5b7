"""Kubernetes objects from files, and the resource that each kind is."""
