"""Routes changes to their owners, and brings each owner in step."""
