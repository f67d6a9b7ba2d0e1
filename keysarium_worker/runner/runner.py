"""The runner's process. It runs one worker at a time, and ends once it is idle and nobody can send it another."""

import os
import select
import signal
from contextlib import suppress
from functools import lru_cache

from keysarium_worker.protocol.errors import cause_of
from keysarium_worker.protocol.faults import fault_point
from keysarium_worker.protocol.paths import Project
from keysarium_worker.protocol.status import WorkerStatus, read_status
from keysarium_worker.runner import linux
from keysarium_worker.runner.channel import Channel
from keysarium_worker.runner.confinement import devices
from keysarium_worker.runner.plan import Plan
from keysarium_worker.runner.process import JobProcess
from keysarium_worker.runner.supervision import Senses, Supervision
from keysarium_worker.runner.wakeup import Wakeup

_project_at = lru_cache(maxsize=1)(Project)


def main(channel: Channel) -> None:
    os.chdir("/")
    watch = None
    if linux.is_available():
        linux.become_subreaper()
        linux.move_environment()
        linux.landlock_abi(), devices()  # looked up once here, and inherited by every job
        with suppress(OSError):  # past the user's inotify limit, stops are polled for
            watch = linux.FolderWatch()
    senses = Senses(Wakeup(signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP), watch)
    while _run_next(channel, senses):
        pass


def _run_next(channel: Channel, senses: Senses) -> bool:
    job = JobProcess()
    try:
        while channel.fileno() not in select.select([channel.fileno(), senses.wakeup.descriptor], (), ())[0]:
            senses.wakeup.drain()
            if senses.wakeup.received or not job.reap():
                return not senses.wakeup.received
        if (message := channel.wait_for_one()) is None or not channel.descriptors:
            return False
        if not job.reap():
            job.close()
            job = JobProcess()
        # The lock came with the message, so the worker was never free between the daemon and us.
        plan, lock = Plan(**message["plan"]), channel.descriptors.pop()
        fault_point("start.received")
        project, error = _project_at(plan.root), None
        status = read_status(project.worker(plan.worker_id))
        if status is not None and status.status == "queued":
            supervision = Supervision(project, plan, status, lock, job, senses)
            try:
                supervision.run(lambda status: _announce(channel, status))
            except OSError as cause:
                error = cause_of(cause)
            job = supervision.job
        os.close(lock)
        is_heard = channel.send({"done": True, "error": error})
        return is_heard and not message.get("is_last") and not senses.wakeup.received
    finally:
        job.kill_all()
        job.close()


def _announce(channel: Channel, status: WorkerStatus) -> None:
    channel.send({"status": status.to_dict()})
