"""Merging what a job says of itself into its status. The job's files are untrusted."""

import time
from typing import Any

from keysarium_worker.protocol.files import read_json
from keysarium_worker.protocol.findings import read_findings, summary_of
from keysarium_worker.protocol.paths import WorkerFolder
from keysarium_worker.protocol.status import WorkerStatus, as_number, as_whole
from keysarium_worker.protocol.text import one_line
from keysarium_worker.protocol.times import timestamp

_LARGEST_FILE = 64 * 1024
_MOST_KEYS = 20
_MOST_PHASES = 50


class ProgressReader:
    def __init__(self, folder: WorkerFolder, status: WorkerStatus) -> None:
        self._folder = folder
        self._status = status
        self._said: dict[str, Any] = {}
        self._phase_began: float | None = None

    def merge(self) -> bool:
        """Returns whether progress moved."""
        try:
            said = read_json(self._folder.progress, _LARGEST_FILE, follow_links=False)
        except (OSError, ValueError):
            return False
        if not isinstance(said, dict) or said == self._said:
            return False
        self._said = said
        progress = self._status.progress | _usable(said.get("progress"))
        if progress == self._status.progress:
            return False
        if progress["phase"] != self._status.progress["phase"]:
            self._end_phase()
        self._status.progress = progress | {"updated_at": timestamp()}
        return True

    def finish(self, has_completed: bool) -> None:
        """Take the last word of a job that has ended. Only a completed one has a verdict."""
        status = self._status
        self.merge()
        self._end_phase()
        if isinstance(timed := self._said.get("phases"), dict) and has_completed:  # exact, where ours are sampled
            seconds = {one_line(name, 200): as_number(value) for name, value in list(timed.items())[:_MOST_PHASES]}
            status.phases = {name: value for name, value in seconds.items() if value is not None}
        if isinstance(summary := self._said.get("summary"), str):
            status.summary = one_line(summary) or None
        status.cost_usd = as_number(self._said.get("cost_usd"))
        if (findings := read_findings(self._folder)) is not None:
            if (cost := as_number(findings.metrics.get("cost_usd"))) is not None:
                status.cost_usd = cost
            if has_completed:
                status.verdict = findings.verdict
                status.summary = one_line(findings.summary or status.summary or summary_of(findings))

    def _end_phase(self) -> None:
        now, phases, phase = time.monotonic(), self._status.phases, self._status.progress["phase"]
        if self._phase_began is not None and (phase in phases or len(phases) < _MOST_PHASES):
            phases[phase] = round(phases.get(phase, 0) + now - self._phase_began, 3)
        self._phase_began = now if self._said else None


def _usable(progress: object) -> dict[str, Any]:
    usable: dict[str, Any] = {}
    for key, value in list(progress.items())[:_MOST_KEYS] if isinstance(progress, dict) else ():
        if key in ("items_processed", "total_items"):
            usable[key] = as_whole(value)
        elif isinstance(value, str | int | float) and key != "updated_at" and len(key) <= 50:
            usable[key] = one_line(str(value), 200) if isinstance(value, str) or key == "phase" else value
    return usable
