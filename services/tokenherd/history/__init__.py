"""An owner's past, replayed from its audit events. Nothing here does I/O."""
