"""The job's process and its descendants, as the runner sees them."""

import os
import signal
import time
from contextlib import suppress

from keysarium_worker.runner import job, linux, spawn
from keysarium_worker.runner.channel import Channel, Message
from keysarium_worker.state.leftovers import uptime


class JobProcess:
    """Started before there is work for it, so that no fork lies between a request and its start."""

    def __init__(self) -> None:
        self.channel, theirs = Channel.pair()
        self.output, writer = os.pipe()
        self.born = uptime()
        self.exit_code: int | None = None  # negative for a signal
        self._popen = None
        runner = os.getpid()

        def become_job(channel: Channel) -> None:
            linux.die_with(runner)
            job.main(channel)

        try:
            if linux.is_available():
                self.pid = spawn.fork(become_job, theirs, "kw-job", writer)
            else:
                self._popen = spawn.interpreter("job", theirs, writer)
                self.pid = self._popen.pid
        finally:
            theirs.close()
            os.close(writer)
        os.set_blocking(self.output, False)

    def begin(self, order: Message) -> None:
        self.channel.send(order)
        self.channel.socket.setblocking(False)

    def reap(self) -> bool:
        """Collect whatever has ended. Returns whether any of the job's processes may still be alive."""
        if self._popen is not None:
            self.exit_code = self._popen.poll()
            return self.exit_code is None or self._group_is_alive()
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.pid:
                    self.exit_code = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True

    def _group_is_alive(self) -> bool:
        import psutil

        try:
            os.killpg(self.pid, 0)
        except OSError:
            return False
        for pid in psutil.pids():  # a zombie that nobody collects answers that signal too
            with suppress(OSError, psutil.Error):
                if os.getpgid(pid) == self.pid and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                    return True
        return False

    def signal_all(self, number: signal.Signals) -> None:
        """Each process gets the signal once."""
        group = self.pid if self.exit_code is None or self._popen is not None else None  # else its number may be reused
        if group is not None:
            try:
                os.killpg(group, number)
            except OSError:  # it has not made its session yet
                group = None
        for pid in linux.descendants() if self._popen is None else ():
            with suppress(OSError):
                if os.getpgid(pid) != group:
                    os.kill(pid, number)

    def kill_all(self, patience: float = 60) -> None:
        """Patience is for a process that cannot die, such as one stuck on a dead network mount."""
        deadline = time.monotonic() + patience
        while self.reap() and time.monotonic() < deadline:
            self.signal_all(signal.SIGKILL)
            time.sleep(0.001)

    def close(self) -> None:
        self.channel.close()
        os.close(self.output)
