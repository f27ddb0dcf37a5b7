"""Runs kubectl and the two services on a sandbox, and prints the commands as a user would type them."""

import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeVar

from rich.console import Console

from tokenherd.sandbox import Child, Sandbox

T = TypeVar("T")

TIMEOUT_SECONDS = 30


class StepFailed(Exception):
    """A step of the demo did not have the expected result."""


class Shell:
    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.services: list[Child] = []
        self._console = Console(highlight=False, markup=False, soft_wrap=True)
        # The user's own settings are for the user's own cluster.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("TOKENHERD_")}
        self.environment = inherited | {
            "KUBECONFIG": str(sandbox.kubeconfig),
            "KUBECACHEDIR": str(sandbox.folder / "kubectl-cache"),
            "NATS_URL": sandbox.nats_url,
        }

    def heading(self, text: str) -> None:
        self._console.print(f"\n{text}", style="bold")

    def say(self, text: str, style: str = "") -> None:
        for line in text.rstrip().splitlines():
            self._console.print(f"  {line}", style=style)

    def try_kubectl(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [self.sandbox.tools.kubectl, *arguments],
            input="",
            capture_output=True,
            text=True,
            env=self.environment,
            cwd=self.sandbox.folder,
            check=False,
        )

    def kubectl(self, *arguments: str, show: bool = True) -> str:
        result = self.try_kubectl(*arguments)
        if show:
            self.show(arguments, result)
        if result.returncode:
            raise StepFailed(f"kubectl {shlex.join(arguments)}: {result.stderr.strip()}")
        return result.stdout

    def show(self, arguments: tuple[str, ...], result: subprocess.CompletedProcess[str]) -> None:
        self.say(f"$ kubectl {shlex.join(arguments)}", "cyan")
        self.say(result.stdout + result.stderr)

    def write(self, name: str, text: str) -> Path:
        path = self.sandbox.folder / name
        path.write_text(text)
        return path

    def wait_for(self, what: str, check: Callable[[], T | None]) -> T:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not (found := check()):
            for service in self.services:
                service.raise_if_dead()
            if time.monotonic() > deadline:
                raise StepFailed(f"waited {TIMEOUT_SECONDS} s for {what}")
            time.sleep(0.1)
        return found

    @contextmanager
    def running(self, *commands: str) -> Iterator[None]:
        with ExitStack() as stack:
            for command in commands:
                argv = [sys.executable, "-m", "tokenherd", command]
                log = self.sandbox.folder / f"{command}.log"
                service = Child(argv, log=log, env=self.environment, name=f"tokenherd {command}")
                self.services.append(stack.enter_context(service))
                self.say(f"$ tokenherd {command} &    # process {service.pid}", "cyan")
            yield
