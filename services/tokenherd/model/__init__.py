"""The types that the other layers share."""
