"""The failures that a user can act on."""


class TokenherdError(Exception):
    """Its text is one line that names the cause. The command line prints it with no traceback."""


def first_of(error: BaseException) -> BaseException:
    """The error itself, out of the groups that task groups wrap it in."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
