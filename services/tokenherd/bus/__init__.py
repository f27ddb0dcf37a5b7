"""All talk with NATS."""
