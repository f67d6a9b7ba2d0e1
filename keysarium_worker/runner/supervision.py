"""One worker, from the hand-over to its final status."""

import math
import os
import select
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from keysarium_worker.protocol import locks
from keysarium_worker.protocol.errors import KeysariumError, WorkerError, cause_of
from keysarium_worker.protocol.faults import fault_point
from keysarium_worker.protocol.log import LogWriter
from keysarium_worker.protocol.paths import Project
from keysarium_worker.protocol.record import read_record
from keysarium_worker.protocol.status import WorkerStatus, advance, write_status
from keysarium_worker.protocol.times import timestamp
from keysarium_worker.runner import linux
from keysarium_worker.runner.outcome import JobReports, Outcome, outcome_of
from keysarium_worker.runner.plan import UNCONFINED, Plan, isolation_of
from keysarium_worker.runner.process import JobProcess
from keysarium_worker.runner.progress import ProgressReader
from keysarium_worker.runner.wakeup import Wakeup
from keysarium_worker.runner.workspace import create_workspace, order_for, sync_output, with_needs
from keysarium_worker.state.leftovers import TOUCH_INTERVAL, machine, uptime
from keysarium_worker.state.lifecycle import conclude, read_request, write_final

_TICK = 0.1
_TICK_WITHOUT_EVENTS = 0.02


@dataclass(frozen=True, slots=True)
class Senses:
    """What a runner waits on, besides its job."""

    wakeup: Wakeup
    watch: linux.FolderWatch | None


class Supervision:
    def __init__(
        self, project: Project, plan: Plan, status: WorkerStatus, lock: int, job: JobProcess, senses: Senses
    ) -> None:
        self.job = job
        self._project = project
        self._folder = project.worker(plan.worker_id)
        self._plan = plan
        self._status = status
        self._lock = lock
        self._senses = senses
        self._record = read_record(self._folder)
        self._progress = ProgressReader(self._folder, status)
        self._log: LogWriter | None = None
        self._requested_timeout: float | None = None
        self._began = self._touched = time.monotonic()
        self._ending: str | None = None  # "stop" or "timeout", once the job has been told to end
        self._kill_at = math.inf
        self._status_is_behind = False

    def run(self, announce: Callable[[WorkerStatus], None]) -> None:
        """Raises OSError, with the worker still queued, if its start cannot be written down."""
        try:
            try:
                outcome = Outcome("stopped") if self._folder.stop_requested() else self._run_job(announce)
            except KeysariumError as error:
                outcome = Outcome("failed", "error", str(error))
            except Exception as error:
                if isinstance(error, OSError) and self._status.started_at is None:
                    raise
                outcome = Outcome("failed", "error", f"the runner failed: {cause_of(error)}")
            if self._status.started_at:
                self.job.kill_all()
            self._finish(outcome)
        finally:
            if self._log:
                self._log.close()

    @property
    def _timeout(self) -> float:
        return float(self._requested_timeout or self._plan.options["timeout"])

    def _run_job(self, announce: Callable[[WorkerStatus], None]) -> Outcome:
        self._start()
        announce(self._status)
        reports = self._watch(announce)
        if reports.needs is not None and self._plan.needs is None and self._ending is None:
            self._restart(with_needs(self._plan, reports.needs))
            reports = self._watch(announce)
        fault_point("finish.exited")
        return outcome_of(self.job.exit_code, reports, self._ending, self._timeout, self._recent_log())

    def _start(self) -> None:
        status, isolation = self._status, isolation_of(self._plan.isolation)
        if self._plan.isolation == "require" and isolation == "none":
            raise WorkerError(UNCONFINED)
        request = read_request(self._folder)
        self._requested_timeout = request.timeout
        create_workspace(self._project, self._folder, request)
        self._log = LogWriter(self._folder.log, self._plan.options["max_log_bytes"])
        order = order_for(self._project, self._plan, self._record.token)
        self._save_record()
        fault_point("start.prepared")
        advance(status, "running")
        status.started_at, status.pid = timestamp(), self.job.pid
        status.host, status.isolation = os.uname().nodename, isolation
        status.progress |= {"phase": "running", "updated_at": status.started_at}
        try:
            write_status(self._folder, status, sync=self._plan.sync)  # before the job begins: it starts at most once
        except OSError:
            status.started_at = None
            raise
        fault_point("start.announced")
        self.job.begin(order)
        fault_point("start.begun")

    def _restart(self, plan: Plan) -> None:
        previous, self.job, self._plan = self.job, JobProcess(), plan
        previous.close()
        if self._log:
            self._log.limit = plan.options["max_log_bytes"]
        self._status.pid, self._status_is_behind = self.job.pid, True
        self._save_record()
        self.job.begin(order_for(self._project, plan, self._record.token))

    def _save_record(self) -> None:
        record = self._record
        record.session, record.born, record.seen = self.job.pid, self.job.born, uptime()
        record.machine, record.inode, record.retries = (
            machine(),
            os.fstat(self._lock).st_ino,
            self._plan.options["retries"],
        )
        record.save(self._lock)

    def _watch(self, announce: Callable[[WorkerStatus], None]) -> JobReports:
        """Wait until the job and all that it started are gone."""
        job, reports, watch = self.job, JobReports(), self._senses.watch
        readers: dict[int, Callable[[], object]] = {
            job.output: self._copy_output,
            job.channel.fileno(): lambda: reports.take(job.channel.receive()),
            self._senses.wakeup.descriptor: self._senses.wakeup.drain,
        }
        tick = _TICK_WITHOUT_EVENTS
        if watch:
            with suppress(OSError):
                watch.start(self._folder.path)
                readers[watch.descriptor], tick = watch.drain, _TICK
        next_tick = time.monotonic() + tick
        # After a stop, the job's children get what is left of the grace, even if the job itself has gone.
        while job.reap() and (job.exit_code is None or self._ending) and (now := time.monotonic()) < self._kill_at:
            self._end_if_due(now, announce)
            if now >= next_tick:
                next_tick = now + tick
                self._keep_house(now)
            deadline = min(next_tick, self._kill_at if self._ending else self._began + self._timeout)
            for descriptor in select.select(list(readers), (), (), max(0, deadline - now))[0]:
                if readers[descriptor]() is False:
                    del readers[descriptor]
        if watch:
            watch.stop()
        job.kill_all()
        for _ in range(64):  # bounded: on the portable path a writer may have survived
            if not self._copy_output():
                break
        reports.take(job.channel.receive())
        return reports

    def _copy_output(self) -> bool | None:
        """False once the pipe is closed, and None while it is empty."""
        try:
            data = os.read(self.job.output, 1 << 16)
        except BlockingIOError:
            return None
        if data and self._log:
            self._log.write(data)
        return bool(data)

    def _end_if_due(self, now: float, announce: Callable[[WorkerStatus], None]) -> None:
        if self._ending:
            return
        if self._folder.stop_requested() or self._senses.wakeup.received:
            self._tell_job_to_end("stop", now)
            advance(self._status, "stop-requested")
            self._write_status()
            announce(self._status)
        elif now >= self._began + self._timeout:
            self._tell_job_to_end("timeout", now)

    def _tell_job_to_end(self, why: str, now: float) -> None:
        self.job.signal_all(signal.SIGTERM)
        self._ending, self._kill_at = why, now + self._plan.options["stop_grace"]

    def _keep_house(self, now: float) -> None:
        if not self._folder_exists():
            if not self._ending:  # nobody could see or stop this job any more
                self._tell_job_to_end("stop", now)
        elif self._progress.merge() or self._status_is_behind:
            self._write_status()
        if now - self._touched >= TOUCH_INTERVAL:
            self._touched = now
            with suppress(OSError):
                os.utime(self._folder.status)  # Keysarium judges every worker by this file's age
                self._save_record()

    def _folder_exists(self) -> bool:
        return locks.still_names(self._folder.record, self._lock)

    def _write_status(self) -> None:
        try:
            write_status(self._folder, self._status)
            self._status_is_behind = False
        except OSError:
            self._status_is_behind = True

    def _recent_log(self) -> str:
        return self._log.recent.decode(errors="replace") if self._log else ""

    def _finish(self, outcome: Outcome) -> None:
        status = self._status
        if status.started_at:
            self._progress.finish(outcome.state == "completed")
        status.exit_code = outcome.exit_code
        conclude(self._folder, status, outcome.state, outcome.reason, outcome.error, self._plan.options["retries"])
        while self._folder_exists():  # on a full disk the result waits here, under the lock, until there is room
            try:
                if self._plan.sync:
                    sync_output(self._folder)
                write_final(self._folder, status, details=self._recent_log(), sync=self._plan.sync)
                break
            except OSError:
                time.sleep(0.2)
        fault_point("finish.written")
