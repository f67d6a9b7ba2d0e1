"""The daemon's view of worker.toml: reloaded when it changes, and the last good one meanwhile."""

import time

from keysarium_worker.catalog.catalog import Catalog
from keysarium_worker.daemon.logs import log
from keysarium_worker.protocol.errors import cause_of
from keysarium_worker.protocol.files import Signature, signature
from keysarium_worker.runner.describe import load_catalog

Sources = tuple[Signature | None, ...]


def sources_of(config_path: str) -> Sources:
    """Changes whenever the catalog may have."""
    return (signature(config_path),)


class LiveSettings:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self._seen: Sources | None = None  # unknown: the file may have changed since `catalog` was read

    def __call__(self) -> Catalog:
        return self.catalog

    def forget(self) -> None:
        self._seen = None

    def refresh(self) -> bool:
        """Returns whether a new catalog is in use."""
        project = self.catalog.project
        if (seen := sources_of(project.config)) == self._seen:
            return False
        if seen[0] is not None and seen[0][2] == 0 and 0 <= time.time() - seen[0][1] / 1e9 < 0.5:
            return False  # an editor has emptied it, to write it anew
        is_first, self._seen = self._seen is None, seen
        try:
            self.catalog = load_catalog(project)
        except Exception as error:
            log.error("worker.toml has a mistake; the last good settings stay in use", error=cause_of(error))
            return False
        if not is_first:
            log.info("settings reloaded")
        return True
