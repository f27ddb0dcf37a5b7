"""Names, times, YAML and JSON."""
