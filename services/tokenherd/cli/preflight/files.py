"""The contents of the paths that were named."""

import os
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import NoReturn

from tokenherd.model.errors import TokenherdError
from tokenherd.preflight.documents import MAX_BYTES, too_large
from tokenherd.preflight.manifests import Manifest, read_manifests

_SUFFIXES = (".json", ".yaml", ".yml")


def read_files(paths: Iterable[str]) -> list[tuple[str, bytes]]:
    """All are read before any is parsed, so that too much input is refused at once."""
    files, room = [], MAX_BYTES
    try:
        for path in chain.from_iterable(map(_files_at, paths)):
            if path == "-":
                name, content = "standard input", sys.stdin.buffer.read(room + 1)
            else:
                with Path(path).open("rb") as file:
                    name, content = path, file.read(room + 1)
            if (room := room - len(content)) < 0:
                raise too_large(name)
            files.append((name, content))
    except OSError as error:
        raise TokenherdError(f"{error.filename or 'the input'} cannot be read: {error.strerror}") from None
    return files


def manifests_at(paths: list[str]) -> list[Manifest]:
    return read_manifests(read_files(paths)) if paths else []


def _files_at(path: str) -> list[str]:
    if path.startswith(("http://", "https://")):
        raise TokenherdError(
            "URLs are not fetched: pipe one in, as in curl -fsSL URL | tokenherd preflight -f -"
        )
    if path == "-" or not path or not Path(path).is_dir():
        return [path]
    files = sorted(_walk(path), key=lambda file: Path(file).parts)
    if not files:
        raise TokenherdError(f"there is no .yaml, .yml or .json file in {path}")
    return files


def _walk(top: str) -> Iterator[str]:
    for folder, folders, names in os.walk(top, onerror=_raise):
        if "Chart.yaml" in names:
            raise TokenherdError(f"{folder} is a Helm chart: pass it with --chart")
        # Such as .git, and the ..data of a mounted ConfigMap, which holds every file a second time.
        folders[:] = [name for name in folders if not name.startswith(".")]
        for name in names:
            if name.lower().endswith(_SUFFIXES) and not name.startswith("."):
                yield str(Path(folder, name))


def _raise(error: OSError) -> NoReturn:
    raise error
