"""What each file held when it was last scanned, so that only changed files are read again."""

import os
import time
import zlib
from pathlib import Path
from typing import Any

from keysarium_worker.sdk import read_state, write_state
from keysarium_worker.workers.heartbeat.detection import Secret, rules_stamp

Content = list[Secret] | None  # None for a binary file
Known = dict[str, Content]
_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000


def stamp_of(path: str, info: os.stat_result) -> str:
    """It holds no name, which could be a secret. ctime shows an edit whose author put the mtime back."""
    name = zlib.crc32(path.encode(errors="surrogateescape"))
    return f"{name}:{info.st_size}:{info.st_mtime_ns}:{info.st_ctime_ns}"


def has_settled(info: os.stat_result) -> bool:
    """A file written in this tick of the file system's clock could change again and keep its stamp."""
    tick = _TICK_NS if info.st_ctime_ns % 1_000_000_000 else _COARSE_TICK_NS
    return abs(time.time_ns() - info.st_ctime_ns) > tick


def read_cache(path: Path) -> Known:
    """Raises DamagedState."""
    return read_state(path, _parse) or {}


def _parse(document: dict[str, Any]) -> Known:
    if document["rules"] != rules_stamp():
        return {}
    known: Known = dict.fromkeys(document["clean"], [])  # noqa: RUF024 - shared, and never changed
    known |= dict.fromkeys(document["binary"])
    return known | {stamp: [Secret(**each) for each in found] for stamp, found in document["secrets"].items()}


def write_cache(path: Path, known: Known) -> None:
    groups = {
        "clean": [stamp for stamp, content in known.items() if content == []],
        "binary": [stamp for stamp, content in known.items() if content is None],
        "secrets": {stamp: content for stamp, content in known.items() if content},
    }
    write_state(path, {"rules": rules_stamp(), **groups})
