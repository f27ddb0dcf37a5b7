"""The nats-server that `tokenherd run` and the sandbox start: finding it, and running it as a child."""
