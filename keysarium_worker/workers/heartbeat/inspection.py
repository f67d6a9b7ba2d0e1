"""The four steps that look at the project, each a table of checks."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TypeVar

from keysarium_worker.sdk import Context, DamagedState, Finding, WorkerStatus, counted, keep_aside
from keysarium_worker.workers.heartbeat import activity, artifacts, leaks, machinery, permissions, services
from keysarium_worker.workers.heartbeat.compose import compose_files
from keysarium_worker.workers.heartbeat.detection import Detector
from keysarium_worker.workers.heartbeat.listeners import listeners
from keysarium_worker.workers.heartbeat.observations import Gap, Note, Observations
from keysarium_worker.workers.heartbeat.scan_cache import read_cache, write_cache
from keysarium_worker.workers.heartbeat.settings import Mode, Settings
from keysarium_worker.workers.heartbeat.skills import skills
from keysarium_worker.workers.heartbeat.task_files import task_files
from keysarium_worker.workers.heartbeat.tree import WORKERS, names_in

T = TypeVar("T")
_CACHE = "scanned.json"
Checks = dict[str, Callable[[], Observations]]  # by the start of the keys that each one reports


class Inspection:
    def __init__(self, ctx: Context, mode: Mode, settings: Settings) -> None:
        self.now = time.time()
        self.detector = Detector(ctx.state_dir, may_write=mode != "status")
        self._ctx = ctx
        self._mode = mode
        self._settings = settings
        self._damaged: list[Finding] = []

    def steps(self) -> dict[str, Checks]:
        ctx, root, settings, now = self._ctx, self._ctx.project, self._settings, self.now
        quick: dict[str, Checks] = {
            "health": {
                "health/schedules/": lambda: machinery.schedules(ctx),
                "health/probe/": lambda: services.probes(
                    ctx, settings.probes, self.detector.mask, may_reuse=self._mode == "daily"
                ),
                "health/failures/": lambda: activity.failures(self._others, now),
                "health/loop/": lambda: activity.loops(self._others, ctx.overview.params, now),
            },
            "tasks": {
                "tasks/": self._workers_at_work,
                "tasks/requests": lambda: machinery.untaken_requests(ctx, settings.stuck_after, now),
                "tasks/breaker/": lambda: machinery.breakers(ctx),
                "tasks/file/": lambda: task_files(root, settings.task_files, settings.stuck_after, now),
            },
        }
        if self._mode == "status":
            return quick
        return quick | {
            "artifacts": {
                "artifacts/required/": lambda: artifacts.required_files(root, settings.required, now),
                "artifacts/state/": lambda: artifacts.state_files(ctx, settings.required),
                "artifacts/daemon-state/": lambda: artifacts.daemon_state(ctx, self._workers),
                "artifacts/own-state/": self._own_state,
                "artifacts/writable/": lambda: permissions.world_writable(root, self._own_runs),
                "artifacts/readable/": lambda: permissions.world_readable(root),
            },
            "security": {
                "security/listener/": lambda: listeners(ctx.processes, root, settings),
                "security/secret/": self._secrets,
                "security/compose/": self._compose_files,
                "security/skill": lambda: skills(root),
            },
        }

    def recall(self, read: Callable[[Path], T], name: str) -> T | None:
        """One of the heartbeat's own state files. A damaged one is kept aside and reported."""
        try:
            return read(path := self._ctx.state_dir / name)
        except DamagedState:
            if self._mode != "status":
                message = f"was damaged; it is kept as {os.path.basename(keep_aside(path))}, and rebuilt"
                subject = os.path.relpath(path, self._ctx.project)
                self._damaged.append(Finding(f"artifacts/own-state/{name}", "warning", message, subject))
            return None

    @cached_property
    def _workers(self) -> list[WorkerStatus]:
        return self._ctx.overview.workers()

    @cached_property
    def _own_runs(self) -> set[str]:
        return {run.worker_id for run in self._workers if run.type == self._ctx.type and not run.external}

    @cached_property
    def _others(self) -> list[WorkerStatus]:
        return [run for run in self._workers if run.worker_id not in self._own_runs]

    @cached_property
    def _search(self) -> leaks.LeakSearch:
        known = None if self._mode == "audit" else self.recall(read_cache, _CACHE)
        return leaks.LeakSearch(self._ctx, self._settings, self.detector, known or {})

    @cached_property
    def _project_files(self) -> list[str | Gap]:
        return list(self._search.project_files())

    def _workers_at_work(self) -> Observations:
        unfinished = [run for run in self._others if activity.is_under_way(run) or run.status == "queued"]
        written = {}
        for run in unfinished:
            if run.external:
                with suppress(OSError):
                    written[run.worker_id] = (
                        (self._ctx.project / WORKERS / run.worker_id / "status.json").stat().st_mtime
                    )
        yield Note(f"{counted(len(unfinished), 'worker')} under way")
        yield from activity.stuck(unfinished, written, self._settings.stuck_after, self.now)
        yield from activity.retry_loops(self._others, self.now)

    def _own_state(self) -> Observations:
        _ = self._search  # reads the scan cache, which may turn out to be damaged
        yield from self._damaged

    def _secrets(self) -> Observations:
        search, path = self._search, self._ctx.state_dir / _CACHE
        try:
            yield from search.search(chain(self._project_files, leaks.worker_files(self._ctx.project, self._own_runs)))
        except BaseException:  # a first scan that runs into the timeout goes on from here next time
            with suppress(OSError):
                write_cache(path, search.known | search.seen)
            raise
        if search.seen != search.known or self._mode == "audit":
            with suppress(OSError):  # without it the next beat is slower, and no less right
                write_cache(path, search.seen)
        self._ctx.metric("files_read", search.counts["read"])
        self._ctx.metric("text_files", search.counts["text"])
        self._ctx.metric("binary_files", search.counts["binary"])
        yield search.note()

    def _compose_files(self) -> Observations:
        """Those that git lists, and those in the root, where an ignored override file counts too."""
        if any(isinstance(each, Gap) and each.key == leaks.PREFIX for each in self._project_files):
            yield Gap("security/compose/", "compose files below the root: git did not list the files")
        listed = (path for path in self._project_files if isinstance(path, str) and path.endswith(("ml", "ML")))
        paths = chain(listed, names_in(self._ctx.project))
        yield from compose_files(self._ctx.project, paths, self._settings.allow_public)
