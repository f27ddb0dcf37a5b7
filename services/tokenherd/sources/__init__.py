"""One pure module for each API that can ask for accounts, grants and tokens."""
