"""`tokenherd demo`, and the README's picture. Both run on a sandbox."""
