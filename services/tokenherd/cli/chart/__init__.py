"""Finding an installation that the Helm chart made, and reaching its NATS from outside the cluster."""
