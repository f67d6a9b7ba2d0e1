"""Private state files. Each carries a version, so that a later release can tell what it reads."""

from collections.abc import Callable
from typing import Any, TypeVar

from keysarium_worker.protocol.errors import KeysariumError, cause_of
from keysarium_worker.protocol.files import MIB, Signature, StrPath, read_json, to_json, write_atomic

T = TypeVar("T")


class DamagedState(KeysariumError):
    """A state file that cannot be used. Its writer keeps it aside and starts afresh."""

    def __init__(self, path: StrPath, cause: str) -> None:
        super().__init__(f"{path} is damaged: {cause}")
        self.cause = cause


def read_state(path: StrPath, parse: Callable[[dict[str, Any]], T], version: int = 1) -> T | None:
    """None when there is no such file. Raises DamagedState if it is unreadable, or `parse` trips on its shape."""
    try:
        document = read_json(path, 256 * MIB, follow_links=False)
        if document["version"] != version:
            raise ValueError(f"it has version {document['version']!r}, and this release reads version {version}")
        return parse(document)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise DamagedState(path, cause_of(error)) from None


def write_state(path: StrPath, content: dict[str, Any], version: int = 1) -> Signature:
    return write_atomic(path, to_json({"version": version, **content}), sync=True, mode=0o600)
