"""Why a token does not work. Nothing here does I/O."""
