"""Signals as something to wait for beside descriptors. Handlers only take note."""

import os
import signal
from contextlib import suppress


class Wakeup:
    def __init__(self, *signals: signal.Signals) -> None:
        self.descriptor, self._writer = os.pipe()
        self.received: list[int] = []
        os.set_blocking(self.descriptor, False)
        os.set_blocking(self._writer, False)
        signal.set_wakeup_fd(self._writer, warn_on_full_buffer=False)
        for each in signals:
            signal.signal(each, self._note)

    def _note(self, number: int, _frame: object) -> None:
        if number != signal.SIGCHLD:
            self.received.append(number)

    def ring(self) -> None:
        """Wake the waiting loop from another thread."""
        with suppress(BlockingIOError):
            os.write(self._writer, b"\0")

    def drain(self) -> None:
        with suppress(BlockingIOError):
            os.read(self.descriptor, 4096)
