"""File events. They are only hints: the rescan would find everything without them."""

import os
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver

from keysarium_worker.protocol.errors import cause_of

# Exact classes, and no event that our own reading would cause.
_WANTED: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileClosedEvent,
    events.FileMovedEvent,
    events.DirCreatedEvent,
    events.DirMovedEvent,
    events.DirDeletedEvent,
    events.EventsLostEvent,
]
_SILENT_RESCANS = 2


class Watcher(events.FileSystemEventHandler):
    def __init__(self, folder: str, wake: Callable[[], None], warn: Callable[[str], object]) -> None:
        self.names: deque[str] = deque()
        self.has_overflowed = False
        self._folder = folder
        self._wake = wake
        self._warn = warn
        self._observer: BaseObserver | None = None
        self._watched: int | None = None
        self._has_warned = False
        self._has_heard = False
        self._silent_rescans = 0

    def dispatch(self, event: events.FileSystemEvent) -> None:
        """Runs on watchdog's thread, which any exception would end."""
        self._has_heard = True
        if isinstance(event, events.EventsLostEvent):
            self.has_overflowed = True
        elif (name := os.path.basename(os.fsdecode(event.dest_path or event.src_path))).startswith("."):
            return
        else:
            self.names.append(name)
        self._wake()

    def keep_watching(self, is_wanted: bool) -> None:
        """A watch goes quiet without notice when its folder is replaced or its thread dies."""
        inode = os.stat(self._folder).st_ino if is_wanted else None
        observer = self._observer
        is_alive = observer and observer.is_alive() and all(emitter.is_alive() for emitter in observer.emitters)
        if inode == self._watched and (is_alive or observer is None):
            return
        self.stop()
        self._watched = inode
        if is_wanted:
            try:
                self._observer = Observer(timeout=3600)
                self._observer.schedule(self, self._folder, event_filter=_WANTED)
                self._observer.start()
            except Exception as error:
                self.stop()
                self.warn(f"file events are not available ({cause_of(error)})")

    def note_rescan(self, found_requests: bool) -> None:
        """Notice a file system that accepts a watch and then delivers nothing."""
        if self._has_heard or self._observer is None:
            self._silent_rescans = 0
        elif found_requests or self._silent_rescans:
            self._silent_rescans += 1  # one more rescan, in case the event is only late
            if self._silent_rescans >= _SILENT_RESCANS:
                self.warn("no file events arrive from this file system")
        self._has_heard = False

    def warn(self, trouble: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            self._warn(f"{trouble}; requests are still found by the rescan each second")

    def stop(self) -> None:
        if self._observer is not None:
            with suppress(Exception):
                self._observer.stop()
            self._observer = None
