"""Minting a token, asking whether it is accepted, and reading what it depends on."""
