"""Tests wait for a condition, never for a fixed time."""

import time


def eventually(check, what, timeout=30):
    """Return the first truthy value of `check()`. An AssertionError counts as "not yet"."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.04  # Polling takes its CPU from what it waits for.
    while True:
        try:
            value = check()
        except AssertionError as error:
            last, cause = f"last failure: {error}", error
        else:
            if value:
                return value
            last, cause = f"last value: {value!r}", None
        if time.monotonic() >= deadline:
            raise AssertionError(f"waited {timeout:g} s for {what}; {last}") from cause
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)
