"""From the bytes of an audit log, in any of its forms, to its events."""
