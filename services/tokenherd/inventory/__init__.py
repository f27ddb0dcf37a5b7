"""Which tokens exist, where they are held, and what to do about each. Nothing here does I/O."""
