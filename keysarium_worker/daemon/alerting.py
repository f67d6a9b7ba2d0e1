"""Having alerts sent by a short-lived process, so that no channel can hold up the daemon."""

from collections.abc import Callable

from keysarium_worker.catalog.catalog import Catalog
from keysarium_worker.protocol.paths import Project
from keysarium_worker.protocol.status import WorkerStatus


class Alerting:
    def __init__(self, project: Project, catalog: Callable[[], Catalog]) -> None:
        self._project = project
        self._catalog = catalog
        self._finished: list[str] = []

    def note(self, status: WorkerStatus) -> None:
        """Called for each change of one of our workers."""

    def send_if_due(self) -> None:
        """Called at every turn of the loop, so at least once a second. It must not block."""
