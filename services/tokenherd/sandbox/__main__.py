"""`python -m tokenherd.sandbox` installs the sandbox's programs ahead of their first use."""

import sys

from tokenherd.model.errors import TokenherdError
from tokenherd.sandbox.tools import ensure_tools

try:
    ensure_tools()
except TokenherdError as error:
    sys.exit(f"error: {error}")
