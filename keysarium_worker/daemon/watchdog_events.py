"""File events from watchdog, on the portable path."""

import os
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from watchdog import events
from watchdog.observers import Observer

# No event that our own reading would cause.
_WANTED: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileClosedEvent,
    events.FileMovedEvent,
    events.DirCreatedEvent,
    events.DirMovedEvent,
    events.DirDeletedEvent,
    events.EventsLostEvent,
]


class WatchdogEvents(events.FileSystemEventHandler):
    def __init__(self, folder: str, wake: Callable[[], None]) -> None:
        self._heard: deque[str | None] = deque()
        self._wake = wake
        self._observer = Observer(timeout=3600)
        try:
            self._observer.schedule(self, folder, event_filter=_WANTED)
            self._observer.start()
        except Exception:
            self.close()
            raise

    def dispatch(self, event: events.FileSystemEvent) -> None:
        """Runs on watchdog's thread, which any exception would end."""
        name = os.path.basename(os.fsdecode(event.dest_path or event.src_path))
        self._heard.append(None if isinstance(event, events.EventsLostEvent) else name)
        self._wake()

    def is_alive(self) -> bool:
        return self._observer.is_alive() and all(emitter.is_alive() for emitter in self._observer.emitters)

    def take(self) -> list[str | None]:
        return [self._heard.popleft() for _ in range(len(self._heard))]

    def close(self) -> None:
        with suppress(Exception):
            self._observer.stop()
