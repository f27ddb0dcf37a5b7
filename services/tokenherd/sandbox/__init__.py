"""A real control plane and NATS on loopback, for the demo, the tests and trying things."""
