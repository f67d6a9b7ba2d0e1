"""What is open now: findings that no later run has cleared, failures, open breakers and overdue schedules."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

from keysarium_worker.protocol import locks
from keysarium_worker.protocol.errors import ConfigError
from keysarium_worker.protocol.files import keep_aside
from keysarium_worker.protocol.findings import read_findings
from keysarium_worker.protocol.ids import normal_type
from keysarium_worker.protocol.paths import Project
from keysarium_worker.protocol.private import DamagedState, read_state, write_state
from keysarium_worker.protocol.status import WorkerStatus
from keysarium_worker.protocol.times import timestamp
from keysarium_worker.state.fold import FAILED, Fold, Problem, bears_on_problems, failure_key, place_of, worst_first
from keysarium_worker.state.overview import Overview

if TYPE_CHECKING:
    from keysarium_worker.config.load import Config

__all__ = ["OpenProblems", "Problem", "open_problems", "remember"]

_PATIENCE = 10


def open_problems(project: Project) -> list[Problem]:
    """Worst first. It reads every worker's folder; whoever asks often keeps an `OpenProblems`."""
    problems = OpenProblems(project)
    problems.catch_up(Overview(project).workers())
    return problems.current()


class OpenProblems:
    """Starts from what was remembered of pruned runs, and is given the workers as they finish."""

    def __init__(self, project: Project, fold: Fold | None = None) -> None:
        self._project = project
        self._taken: set[tuple[str, str | None]] = set()
        self.fold = fold or Fold()
        if fold is None:
            with suppress(DamagedState):
                self.fold = _remembered(project)

    def take(self, status: WorkerStatus) -> None:
        """Any worker may be given: one that is unfinished, comes late or comes twice does no harm."""
        if bears_on_problems(status):
            self.fold.take(status, read_findings(self._project.worker(status.worker_id)))

    def catch_up(self, workers: Iterable[WorkerStatus]) -> None:
        """Given all workers, takes those that had not finished at the last call, and reads no other's folder."""
        ended = {(each.worker_id, each.completed_at): each for each in workers if each.completed_at}
        for status in sorted((ended[name] for name in ended.keys() - self._taken), key=place_of):
            self.take(status)
        self._taken = set(ended)

    def current(self) -> list[Problem]:
        """Worst first. Its cost does not grow with the number of workers."""
        from keysarium_worker.config.load import load_config

        problems = [*self.fold, *standing_problems(self._project)]
        with suppress(ConfigError):  # which types are left cannot be told, so nothing is hidden
            config = load_config(self._project)
            problems = [problem for problem in problems if is_watched(problem, config)]
        return sorted(problems, key=worst_first)


def standing_problems(project: Project) -> Iterator[Problem]:
    """Those that no run reports: breakers and schedules, as they are now."""
    overview = Overview(project)
    for name, breaker in overview.breakers().items():
        if breaker.opened_at is not None:
            message = f"{breaker.failures} failures in a row have paused its retries and scheduled starts"
            fix = f"Mend the cause; any success, such as `keysarium-worker run {name}`, closes the breaker"
            since = timestamp(breaker.opened_at)
            yield Problem(name, "breaker", "critical", message, None, fix, since, breaker.last_failure, "breaker")
    with suppress(ConfigError, FileNotFoundError):
        for schedule in overview.schedules():
            if schedule.overdue:
                is_up = overview.daemon_running()
                yield Problem(
                    schedule.type,
                    f"overdue/{schedule.name}",
                    "warning",
                    f"its schedule ({schedule.rhythm}) is overdue",
                    fix="See the daemon's log" if is_up else "Start the daemon: `keysarium-worker serve`",
                    worker_id=schedule.last.worker_id if schedule.last else None,
                    kind="overdue",
                )


def is_watched(problem: Problem, config: "Config") -> bool:
    """False once its type or its schedule has left worker.toml, since no run could then clear it."""
    if problem.kind == "failure" and problem.key != FAILED:
        return any(problem.key == failure_key(each.type, each.name) for each in config.schedules)
    # With an agent, templates define types that worker.toml does not name.
    return problem.type in config.workers or config.agent is not None or problem.type in _installed_types()


@cache
def _installed_types() -> frozenset[str]:
    from importlib.metadata import entry_points

    return frozenset(normal_type(entry.name) for entry in entry_points(group="keysarium_worker.workers"))


def remember(project: Project, workers: Iterable[WorkerStatus]) -> None:
    """Keep what these runs opened and cleared, so that deleting their folders changes nothing. Raises OSError."""
    if not (runs := sorted(filter(bears_on_problems, workers), key=place_of)):
        return
    with locks.holding(project.state_file("problems.lock"), _PATIENCE):
        try:
            problems = OpenProblems(project, _remembered(project))
        except DamagedState:
            keep_aside(_path(project))
            problems = OpenProblems(project, Fold())
        for status in runs:
            problems.take(status)
        write_state(_path(project), {"types": problems.fold.to_dict()})


def _path(project: Project) -> str:
    return project.state_file("problems.json")


def _remembered(project: Project) -> Fold:
    return read_state(_path(project), lambda document: Fold.from_dict(document["types"])) or Fold()
