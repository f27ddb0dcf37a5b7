"""The APIs that owners are written in."""
