"""Runs the `sh` blocks of a page in docs/guides/, section by section, as its reader would in one shell."""

import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import suppress

from tests.support.herd import ROOT, TOKENHERD, clean_environment

GUIDES = ROOT / "docs/guides"


def blocks_of(page):
    """The shell commands under each heading that has any."""
    blocks, heading = {}, ""
    for found in re.finditer(r"^#+ ([^\n]*)$|^```(\w*)\n(.*?)^```$", page.read_text(), re.M | re.S):
        heading = found[1] or heading
        if found[2] == "sh":
            blocks[heading] = blocks.get(heading, "") + found[3]
    return blocks


def write_program(folder, name, script):
    (folder / name).write_text(f"#!/bin/bash\n{script}\n")
    (folder / name).chmod(0o755)


class Guide:
    """Leaving it fails if a section's commands were never run.

        with Guide("leak.md", kube, tmp_path, NATS_URL=herd.nats.url) as guide:
            assert "Killed" in guide.run("Kill the token").stdout

    Files in `folder`, and exported variables, last from one section to the next. `replace` maps whole words
    of the page, such as an example host, to the test's own. `programs` has shell scripts that stand in for
    tools such as gh.
    """

    def __init__(self, name, kube, folder, *, replace=None, programs=None, **environment):
        self.folder, self.replace = folder, replace or {}
        self.blocks = blocks_of(GUIDES / name)
        self._not_run, self._started = set(self.blocks), []
        (commands := folder / ".bin").mkdir()
        for program, script in {
            "tokenherd": f'exec {shlex.join(TOKENHERD)} "$@"',
            **(programs or {}),
        }.items():
            write_program(commands, program, script)
        path = (commands, kube.sandbox.tools.bin, os.path.dirname(sys.executable), os.environ["PATH"])  # noqa: PTH120
        settings = {
            "PATH": os.pathsep.join(map(str, path)),
            "KUBECONFIG": kube.sandbox.kubeconfig,
            "KUBECACHEDIR": kube.sandbox.folder / "kubectl-cache",
            "TOKENHERD_STATE_DIR": folder / ".state",
        }
        self.environment = clean_environment() | {
            key: str(text) for key, text in (settings | environment).items()
        }
        (folder / ".exports").touch()

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        for process in self._started:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
        assert failure or not self._not_run, f"no test ran the commands under {sorted(self._not_run)}"

    def run(self, heading, status=0):
        """Stops at the first command that fails. `status` is the exit status that is expected."""
        process = self.start(heading)
        out, err = process.communicate(timeout=120)
        assert process.returncode == status, f"{heading}: exit status {process.returncode}\n{out}\n{err}"
        return subprocess.CompletedProcess(heading, status, out, err)

    def start(self, heading):
        """For commands that keep running. They are ended on leaving."""
        self._not_run.discard(heading)
        script = self.blocks[heading]
        for word, ours in self.replace.items():
            script = re.sub(rf"(?<![\w-]){re.escape(word)}(?![\w-])", lambda _, ours=ours: str(ours), script)
        exports = shlex.quote(str(self.folder / ".exports"))
        process = subprocess.Popen(
            ["bash", "-euo", "pipefail", "-c", f". {exports}\n{script}\nexport -p > {exports}"],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self._started.append(process)
        return process
