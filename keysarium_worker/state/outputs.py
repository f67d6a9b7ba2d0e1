"""The files that a job left in output/, found without following any link."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from keysarium_worker.protocol.paths import WorkerFolder

_MOST_FILES = 200
_MOST_ENTRIES = 2000  # folders and links too, so that no tree is walked for long


class OutputFile(NamedTuple):
    name: str
    size: int


def list_files(folder: WorkerFolder) -> tuple[list[OutputFile], bool]:
    """The regular files below output/, the shallowest first, and whether there may be more."""
    entries = list(islice(_entries(folder.output), _MOST_ENTRIES))
    files = []
    for entry in entries:
        with suppress(OSError):
            if entry.is_file(follow_symlinks=False):
                name = entry.path[len(folder.output) + 1 :]
                files.append(OutputFile(name, entry.stat(follow_symlinks=False).st_size))
    files.sort(key=lambda file: (file.name.count("/"), file.name))
    return files[:_MOST_FILES], len(files) > _MOST_FILES or len(entries) == _MOST_ENTRIES


def _entries(top: str) -> Iterator[os.DirEntry[str]]:
    folders = [] if os.path.islink(top) else [top]
    for folder in folders:
        with suppress(OSError), os.scandir(folder) as found:
            for entry in found:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                yield entry
