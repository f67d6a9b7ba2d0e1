"""status.json: the states, the moves between them, and a tolerant reader."""

import math
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any

from keysarium_worker.protocol.files import MIB, read_json, to_json, write_atomic
from keysarium_worker.protocol.ids import UNKNOWN_TYPE
from keysarium_worker.protocol.paths import WorkerFolder
from keysarium_worker.protocol.times import parse_time

FINAL = frozenset({"completed", "failed", "stopped"})
ACTIVE = frozenset({"starting", "running", "stop-requested", "completing"})
STATES = FINAL | ACTIVE | {"queued", "unknown"}
RUNNER_DIED = "its runner died before the job ended"

# Only a command is ever `starting`: a Python job's process exists before it is needed.
TRANSITIONS = {
    "queued": {"starting", "running", "stopped", "failed"},
    "starting": {"running", "failed"},
    "running": {"stop-requested", "completed", "failed", "stopped"},
    "stop-requested": {"stopped", "failed"},
}

# Models write external workers' files, and do not always keep to the protocol's words.
_OTHER_WORDS = {
    **dict.fromkeys(("complete", "done", "finished", "success", "succeeded"), "completed"),
    **dict.fromkeys(("error", "errored"), "failed"),
    **dict.fromkeys(("cancelled", "canceled"), "stopped"),
    "in-progress": "running",
    "pending": "queued",
}


class IllegalTransition(Exception):
    pass


@dataclass(slots=True)
class WorkerStatus:
    """One worker, with the keys of status.json as attributes."""

    worker_id: str
    type: str = UNKNOWN_TYPE
    status: str = "unknown"
    started_at: str | None = None
    completed_at: str | None = None
    progress: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    requested_at: str | None = None
    request_file: str | None = None
    trigger: str | None = None
    reason: str | None = None
    exit_code: int | None = None
    retry_count: int = 0
    retry_of: str | None = None
    retried_as: str | None = None
    meta: dict[str, Any] = field(default_factory=dict)
    model: str | None = None
    pid: int | None = None
    host: str | None = None
    isolation: str | None = None
    verdict: str | None = None
    summary: str | None = None
    priority: int = 0
    schedule: str | None = None
    not_before: str | None = None
    phases: dict[str, float] = field(default_factory=dict)
    cost_usd: float | None = None
    external: bool = False
    extra: dict[str, Any] = field(default_factory=dict)

    @property
    def is_final(self) -> bool:
        return self.status in FINAL

    @property
    def is_active(self) -> bool:
        return self.status in ACTIVE

    @property
    def run_seconds(self) -> float | None:
        """From start to end; None unless both are known."""
        return _between(self.started_at, self.completed_at)

    @property
    def wait_seconds(self) -> float | None:
        """The time in the queue, without a retry's backoff; None unless it has started."""
        return _between(self.not_before or self.requested_at, self.started_at)

    def to_dict(self) -> dict[str, Any]:
        return dict(zip(_KEYS, _values_of(self), strict=True)) | self.extra


_KEYS = tuple(each.name for each in fields(WorkerStatus) if each.name != "extra")
_values_of = attrgetter(*_KEYS)
_KINDS = {each.name: each.type for each in fields(WorkerStatus)}
_TEXT_KEYS = frozenset(name for name, kind in _KINDS.items() if kind in (str, str | None))
_WHOLE_KEYS = frozenset(name for name, kind in _KINDS.items() if kind in (int, int | None))


def _between(start: str | None, end: str | None) -> float | None:
    first, last = parse_time(start), parse_time(end)
    return None if first is None or last is None else max(0.0, last - first)


def advance(status: WorkerStatus, state: str) -> None:
    if state not in TRANSITIONS.get(status.status, ()):
        raise IllegalTransition(f"{status.worker_id} cannot go from {status.status} to {state}")
    status.status = state


def as_number(value: object) -> float | None:
    """A finite number, also one in quotes; None for anything else."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def as_whole(value: object) -> int | None:
    number = value if type(value) is int else as_number(value)
    return None if number is None or abs(number) > 2**53 else int(number)


def status_from(worker_id: str, document: dict[str, Any]) -> WorkerStatus:
    """Take what is usable of a status or a registry entry. Unknown keys go to `extra`."""
    status = WorkerStatus(worker_id)
    for key, value in document.items():
        if key in _TEXT_KEYS:
            if isinstance(value, str):
                setattr(status, key, value)
        elif key in _WHOLE_KEYS:
            if value is not None and (whole := as_whole(value)) is not None:
                setattr(status, key, whole)
        elif key in ("progress", "meta", "phases"):
            setattr(status, key, value if isinstance(value, dict) else {})
        elif key == "cost_usd":
            status.cost_usd = as_number(value)
        elif key != "external":
            status.extra[key] = value
    status.worker_id = worker_id
    if status.status not in STATES:
        word = status.status.strip().lower().replace("_", "-").replace(" ", "-")
        status.status = word if word in STATES else _OTHER_WORDS.get(word, "unknown")
    for key in ("items_processed", "total_items"):
        if key in status.progress:
            status.progress[key] = as_whole(status.progress[key])
    return status


def read_status(folder: WorkerFolder) -> WorkerStatus | None:
    """None when the file is missing, half written or no JSON object."""
    try:
        document = read_json(folder.status, MIB, follow_links=False)
    except (OSError, ValueError):
        return None
    return status_from(folder.worker_id, document) if isinstance(document, dict) else None


def write_status(folder: WorkerFolder, status: WorkerStatus, *, sync: bool = False) -> None:
    write_atomic(folder.status, to_json(status.to_dict(), indent=True), sync=sync)
