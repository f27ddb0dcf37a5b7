"""`python -m tokenherd.sandbox` installs the sandbox's and the tests' programs ahead of their first use."""

import argparse
import subprocess
import sys

from tokenherd.model.errors import TokenherdError
from tokenherd.sandbox.promtool import ensure_promtool
from tokenherd.sandbox.tools import ensure_helm, ensure_test_tools, ensure_tools

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--without-tests", action="store_true", help="only the sandbox's")
parser.add_argument("--versions", action="store_true", help="then print their versions")
arguments = parser.parse_args()
try:
    tools = ensure_tools()
    if not arguments.without_tests:
        ensure_test_tools()
        ensure_helm()
        ensure_promtool()
except TokenherdError as error:
    sys.exit(f"error: {error}")
if arguments.versions:
    for program in (sys.executable, tools.bin / "kube-apiserver", tools.nats_server):
        subprocess.run([program, "--version"], check=True)
    subprocess.run([ensure_helm(), "version", "--template=Helm {{.Version}}\n"], check=True)
