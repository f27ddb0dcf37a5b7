"""Searches files and folders."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from tokenherd.inventory.findings import Findings, Gap, Location
from tokenherd.model.errors import TokenherdError

MAX_FILE = 64 * 2**20
MAX_TOKENS_IN_FILE = 100_000


def search_files(findings: Findings, paths: Iterable[str]) -> None:
    """`-` is standard input."""
    for given in paths:
        if given == "-":
            _search(findings, "standard input", sys.stdin.buffer)
            continue
        try:
            is_folder = stat.S_ISDIR(Path(given).stat().st_mode)
        except OSError as error:
            # A long path is not quoted, in case it is a token.
            raise TokenherdError(f"-f {given if len(given) < 200 else '…'}: {_why(error)}") from None
        for path in _files_in(findings, Path(given)) if is_folder else [Path(given)]:
            try:
                # In a folder, a pipe or a device might never end.
                if not is_folder or stat.S_ISREG(path.stat().st_mode):
                    with path.open("rb") as file:
                        _search(findings, _shown(path), file)
            except FileNotFoundError:
                pass  # A link to nothing holds no token.
            except OSError as error:
                findings.gaps.append(Gap(f"File {_shown(path)}", _why(error)))


def _files_in(findings: Findings, top: Path) -> Iterator[Path]:
    def skip(folder: Path, why: str) -> None:
        findings.gaps.append(Gap(f"Folder {_shown(folder)}", why))

    for folder, folders, names in os.walk(top, onerror=lambda error: skip(error.filename, _why(error))):
        # Git's objects are packed in a way of its own.
        folders[:] = sorted(set(folders) - {".git"})
        for path in (Path(folder, name) for name in folders):
            if not path.resolve().is_relative_to(top.resolve()):
                skip(path, "it is a link to a folder elsewhere")
        yield from (Path(folder, name) for name in sorted(names))


def _search(findings: Findings, name: str, file: BinaryIO) -> None:
    if len(content := file.read(MAX_FILE + 1)) > MAX_FILE:
        findings.gaps.append(Gap(f"File {name}", f"it is larger than {MAX_FILE >> 20} MiB"))
    else:
        findings.search(Location("File", "", name, ""), [("", content)], max_tokens=MAX_TOKENS_IN_FILE)


def _why(error: OSError) -> str:
    return str(error.strerror).lower()


def _shown(path: Path) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")
