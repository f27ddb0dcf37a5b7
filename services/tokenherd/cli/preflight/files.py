"""Reads the files, folders and patterns that were named, as kubectl does."""

import glob
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from tokenherd.cli.output import warn
from tokenherd.model.errors import TokenherdError
from tokenherd.model.text.yaml import too_large
from tokenherd.preflight.input.manifests import Manifest, read_manifests
from tokenherd.preflight.limits import COMMAND

_SUFFIXES = (".json", ".yaml", ".yml")
_NOT_MANIFESTS = {
    "Chart.yaml": "a Helm chart: pass it with --chart",
    **dict.fromkeys(
        ("kustomization.yaml", "kustomization.yml"), "a kustomization: pipe in its kustomize build"
    ),
}


def read_files(paths: list[str], recursive: bool | None = None) -> list[tuple[str, bytes]]:
    """All are read before any is parsed, so that too much input is refused at once."""
    files, bytes_left = [], COMMAND.size
    try:
        for path in (file for each in paths for file in _files_at(each, recursive)):
            if path == "-":
                name, content = "standard input", sys.stdin.buffer.read(bytes_left + 1)
            else:
                with Path(path).open("rb") as file:
                    name, content = path, file.read(bytes_left + 1)
            if (bytes_left := bytes_left - len(content)) < 0:
                raise too_large(name, COMMAND.size)
            files.append((name, content))
    except OSError as error:
        raise TokenherdError(f"{error.filename or 'the input'} cannot be read: {error.strerror}") from None
    if paths and not files:
        raise TokenherdError(f"there is no .yaml, .yml or .json file in {', '.join(paths)}")
    return files


def manifests_at(paths: list[str], recursive: bool | None = None) -> list[Manifest]:
    return read_manifests(read_files(paths, recursive)) if paths else []


def _files_at(path: str, recursive: bool | None) -> list[str]:
    if path.startswith(("http://", "https://")):
        raise TokenherdError(
            "URLs are not fetched: pipe one in, as in curl -fsSL URL | tokenherd preflight -f -"
        )
    if path == "-" or not path:
        return [path]
    if Path(path).is_dir():
        return sorted(_walk(path, recursive), key=lambda file: Path(file).parts)
    if Path(path).exists():
        return [path]
    # kubectl also takes a list with commas, and a pattern that the shell has not expanded.
    paths = path.split(",") if "," in path else sorted(glob.glob(path, include_hidden=True))  # noqa: PTH207
    if not paths or paths == [path]:
        return [path]
    return [file for each in paths for file in _files_at(each, recursive)]


def _walk(top: str, recursive: bool | None) -> Iterator[str]:
    """What kubectl reads with -R or without it. With None: all that may be meant for installing."""
    for folder, folders, names in os.walk(top, onerror=_raise):
        if folder == top and "Chart.yaml" in names:
            raise TokenherdError(f"{folder} is {_NOT_MANIFESTS['Chart.yaml']}")
        if recursive is None and folder != top and (found := sorted(_NOT_MANIFESTS.keys() & names)):
            warn(f"skipped {folder}, which is {_NOT_MANIFESTS[found[0]]}")
            folders.clear()
            continue
        if recursive is None:
            # Such as .git, and the ..data of a mounted ConfigMap, which holds every file a second time.
            folders[:] = [name for name in folders if not name.startswith(".")]
        elif not recursive:
            folders.clear()
        for name in names:
            if (name.lower() if recursive is None else name).endswith(_SUFFIXES):
                yield str(Path(folder, name))


def _raise(error: OSError) -> NoReturn:
    raise error
