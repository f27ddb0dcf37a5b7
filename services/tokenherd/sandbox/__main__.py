"""`python -m tokenherd.sandbox` installs the sandbox's and the tests' programs ahead of their first use."""

import sys

from tokenherd.model.errors import TokenherdError
from tokenherd.sandbox.promtool import ensure_promtool
from tokenherd.sandbox.tools import ensure_test_tools, ensure_tools

try:
    ensure_tools()
    ensure_test_tools()
    ensure_promtool()
except TokenherdError as error:
    sys.exit(f"error: {error}")
