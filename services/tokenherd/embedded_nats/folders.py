"""Where files go: the user's cache and state, and temporary folders that clean up after themselves."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import platformdirs

# The pause lets the killed servers exit, so that none writes into the folder again.
CLEANER = "trap '' HUP INT TERM; read -r _; sleep 1; rm -rf -- \"$1\""


def cache_folder() -> Path:
    return Path(os.environ.get("TOKENHERD_CACHE_DIR") or platformdirs.user_cache_dir("tokenherd")).absolute()


def state_folder() -> Path:
    return Path(os.environ.get("TOKENHERD_STATE_DIR") or platformdirs.user_state_dir("tokenherd")).absolute()


def write_private(path: Path, text: str) -> Path:
    """Write a file that only its owner can read, and that nobody sees half written."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent)
    with os.fdopen(descriptor, "w", encoding="utf-8") as file:
        file.write(text)
    return Path(draft).replace(path)


class PrivateFolder:
    """A temporary folder of mode 0700. If this process is killed, a shell that watches a pipe removes it."""

    def __init__(self, prefix: str = "tokenherd-") -> None:
        self.path = Path(tempfile.mkdtemp(prefix=prefix))
        self._cleaner = subprocess.Popen(
            ["/bin/sh", "-c", CLEANER, "cleaner", self.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        with self._cleaner:
            self._cleaner.kill()
