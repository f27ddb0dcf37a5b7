"""Searches files and folders."""

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from tokenherd.inventory.findings import Findings, Gap, Location
from tokenherd.model.errors import TokenherdError

MAX_FILE = 64 * 2**20
MAX_TOKENS_IN_FILE = 100_000


def search_files(findings: Findings, paths: Iterable[str]) -> None:
    """`-` is standard input."""
    for given in paths:
        if given == "-":
            _search(findings, "standard input", sys.stdin.buffer.read(MAX_FILE + 1))
            continue
        # The path is not quoted, in case it is a token.
        if not os.path.exists(given):  # noqa: PTH110 - Path.exists can raise.
            raise TokenherdError(f"-f {given if len(given) < 200 else '…'}: there is no such file or folder")
        for path in _files_in(findings, Path(given)):
            try:
                with path.open("rb") as file:
                    _search(findings, _shown(path), file.read(MAX_FILE + 1))
            except OSError as error:
                _note(findings, error)


def _files_in(findings: Findings, given: Path) -> Iterator[Path]:
    if not given.is_dir():
        yield given
        return
    for folder, folders, names in os.walk(given, onerror=lambda error: _note(findings, error)):
        # Git's objects are packed in a way of its own.
        folders[:] = sorted(set(folders) - {".git"})
        for link in (path for name in folders if (path := Path(folder, name)).is_symlink()):
            if not link.resolve().is_relative_to(given.resolve()):
                findings.gaps.append(Gap(f"Folder {_shown(link)}", "it is a link to a folder elsewhere"))
        # A pipe or a device might never end.
        yield from (path for name in sorted(names) if os.path.isfile(path := Path(folder, name)))  # noqa: PTH113


def _search(findings: Findings, name: str, content: bytes) -> None:
    if len(content) > MAX_FILE:
        findings.gaps.append(Gap(f"File {name}", f"it is larger than {MAX_FILE >> 20} MiB"))
    else:
        findings.search(Location("File", "", name, ""), [("", content)], max_tokens=MAX_TOKENS_IN_FILE)


def _note(findings: Findings, error: OSError) -> None:
    findings.gaps.append(Gap(f"File {_shown(Path(error.filename or ''))}", str(error.strerror).lower()))


def _shown(path: Path) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")
