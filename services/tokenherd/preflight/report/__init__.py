"""The required permissions that a subject lacks: as a verdict, a table and a fix."""
