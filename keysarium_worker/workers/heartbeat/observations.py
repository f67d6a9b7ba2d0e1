"""What a check gives back."""

from collections.abc import Iterator
from dataclasses import dataclass

from keysarium_worker.sdk import Finding, cause_of


@dataclass(frozen=True, slots=True)
class Gap:
    """The keys that start with `key` could not be checked."""

    key: str
    why: str


@dataclass(frozen=True, slots=True)
class Note:
    """What was looked at, for the digest's table of steps."""

    text: str


Observations = Iterator[Finding | Gap | Note]


def reason(error: Exception) -> str:
    """The cause alone, for a message that names the file itself."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return str(error) if isinstance(error, ValueError) else cause_of(error)
