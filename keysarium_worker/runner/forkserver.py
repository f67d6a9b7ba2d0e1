"""The fork server: one thread, imports done, and a runner forked for each channel that it is sent."""

import gc
import os
import signal
from contextlib import suppress

from keysarium_worker.config.daemon import DaemonSettings
from keysarium_worker.runner import runner, spawn
from keysarium_worker.runner.channel import Channel
from keysarium_worker.runner.rehearsal import rehearse_job


def warm_up() -> None:
    """pydantic loads most of itself on first use, and Python rewrites code as it warms. Every fork shares that.

    There is no collection before the freeze: the holes that it left would scatter each fork's writes over more pages.
    """
    DaemonSettings.model_validate({})
    for _ in range(10):
        rehearse_job()
    gc.freeze()


def main(channel: Channel) -> None:
    if not gc.get_freeze_count():
        warm_up()
    os.chdir("/")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # runners are watched through their channels and locks
    while channel.receive() is not None:
        while channel.descriptors:
            theirs = Channel.inherit(channel.descriptors.pop())
            with suppress(OSError):  # the daemon sees the channel close, and asks again
                spawn.fork(runner.main, theirs, "kw-runner")
            theirs.close()
