"""Keeps Kubernetes ServiceAccounts, their RBAC and their tokens correct."""
