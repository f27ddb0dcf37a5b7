"""The failures that a user can act on."""


class TokenherdError(Exception):
    """Its text is one line that names the cause. The command line prints it with no traceback."""
