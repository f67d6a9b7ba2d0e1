"""One line of what `doctor` says."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Checkup:
    name: str
    status: str  # ok, info, warn or fail
    message: str
    fix: str | None = None
