"""Starting our own processes, by a fork or as a fresh interpreter, with nothing inherited by accident."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from keysarium_worker.runner import linux
from keysarium_worker.runner.channel import Channel

_RESET = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGCHLD)
_CHANNEL = 3

Role = Callable[[Channel], None]


def fork(role: Role, channel: Channel, title: str, output: int | None = None) -> int:
    """Run `role` in a child that has its own session, and no descriptor but `channel` and `output`."""
    # Held back until the child has dropped the parent's handlers, which would otherwise swallow them.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _RESET)
    try:
        pid = os.fork()
    except OSError:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        raise
    if pid:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return pid
    code = 1
    try:
        os.setsid()
        reset_signals()
        _keep_only(channel.socket.detach(), output)
        linux.set_title(title)
        role(Channel.inherit(_CHANNEL))
        code = 0
    finally:
        os._exit(code)  # never back into the parent's stack, whose objects own descriptors that are now closed


def reset_signals() -> None:
    signal.set_wakeup_fd(-1)
    for each in _RESET:
        signal.signal(each, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def _keep_only(channel: int, output: int | None) -> None:
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    for stream in (1, 2):
        os.dup2(nothing if output is None else output, stream)
    os.dup2(channel, _CHANNEL)
    os.closerange(_CHANNEL + 1, max(map(int, os.listdir("/proc/self/fd"))) + 1)


def interpreter(role: str, channel: Channel, output: int | None = None) -> "subprocess.Popen[bytes]":
    """Run one of the roles in `__main__` in a fresh interpreter with its own session."""
    # `-P` keeps the current folder, which may be anyone's project, off the module path.
    command = [sys.executable, "-P", "-m", "keysarium_worker.runner", role, str(channel.fileno())]
    return program(command, output, pass_fds=[channel.fileno()])


def program(command: list[str], output: int | None, **options: Any) -> "subprocess.Popen[bytes]":
    stream = subprocess.DEVNULL if output is None else output
    return subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=stream, stderr=stream, start_new_session=True, **options
    )
