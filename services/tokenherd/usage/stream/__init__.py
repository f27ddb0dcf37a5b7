"""What the usage streams hold, and what follows from it."""
