"""The permissions that a subject has."""
