"""Searches clusters and files for tokens, and judges them. It only reads, and presents no token."""
