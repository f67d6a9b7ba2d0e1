"""Asking other programs: git about the checkout, and this package's command line about the worker types."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import orjson

from keysarium_worker.sdk import WorkerError, one_line


def _ask(command: list[str], project: Path, ends: float) -> subprocess.CompletedProcess[bytes]:
    left = max(0, ends - time.monotonic())
    return subprocess.run(command, cwd=project, stdin=subprocess.DEVNULL, capture_output=True, timeout=left)


@dataclass(frozen=True, slots=True)
class Git:
    """Paths are relative to the project. Without git or a repository, every answer is empty."""

    project: Path
    ends: float

    def ignored_folders(self) -> set[str]:
        ignored = self._paths("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        return {path.removesuffix("/") for path in ignored if path.endswith("/")}

    def edited(self) -> set[str]:
        if not (entries := self._paths("status", "-z", "--porcelain", "--no-renames", "--untracked-files=no", ".")):
            return set()
        prefix = "".join(self._paths("rev-parse", "--show-prefix")).removesuffix("\n")
        return {entry[3:].removeprefix(prefix) for entry in entries}

    def unchanged_since(self, moment: float, paths: list[str]) -> set[str]:
        """Those of `paths` that are committed, and that neither a later commit nor an edit has touched."""
        if not paths or not (committed := self._paths("ls-tree", "-rz", "--name-only", "HEAD", "--", *paths)):
            return set()
        since = f"--max-age={max(0, int(moment))}"
        touched = self._paths("log", "-z", since, "--name-only", "--relative", "--format=", "--", *committed)
        return committed - touched - self.edited()

    def _paths(self, *arguments: str) -> set[str]:
        careful = ["--no-optional-locks", "--literal-pathspecs", "-c", "core.fsmonitor=false"]
        try:
            done = _ask(["git", *careful, *arguments], self.project, self.ends)
        except FileNotFoundError:
            return set()
        return set(map(os.fsdecode, filter(None, done.stdout.split(b"\0")))) if done.returncode == 0 else set()


@dataclass(frozen=True, slots=True)
class TypeState:
    name: str
    kind: str
    error: str | None


def read_types(project: Path, ends: float) -> list[TypeState]:
    """In a process of its own, since loading a user's worker runs their code."""
    done = _ask(
        [sys.executable, "-P", "-m", "keysarium_worker", "--project", str(project), "list", "--json"], project, ends
    )
    if done.returncode != 0:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise WorkerError(one_line(last_line) or f"`list` ended with {done.returncode}")
    return [TypeState(each["name"], each["kind"], each["error"]) for each in orjson.loads(done.stdout)["types"]]
