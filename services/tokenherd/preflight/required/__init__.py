"""The permissions that an install requires."""
