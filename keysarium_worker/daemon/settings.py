"""The daemon's view of worker.toml and the templates: reloaded when they change, and the last good one meanwhile."""

import time
from typing import NamedTuple

from keysarium_worker.catalog.catalog import Catalog
from keysarium_worker.catalog.templates import Signatures, template_files
from keysarium_worker.daemon.logs import log
from keysarium_worker.protocol.errors import cause_of
from keysarium_worker.protocol.files import Signature, signature
from keysarium_worker.runner.describe import load_catalog


class Sources(NamedTuple):
    config: Signature | None
    found_templates: Signatures
    named_templates: Signatures


def sources_of(catalog: Catalog) -> Sources:
    """Changes whenever the catalog may have."""
    named = {path: signature(path) for path in catalog.named_templates}
    return Sources(signature(catalog.project.config), template_files(catalog.project), named)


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
        if (seen := sources_of(self.catalog)) == self._seen:
            return False
        if seen.config is not None and seen.config[2] == 0 and 0 <= time.time() - seen.config[1] / 1e9 < 0.5:
            return False  # an editor has emptied it, to write it anew
        is_first, self._seen = self._seen is None, seen
        try:
            self.catalog = load_catalog(project)
        except Exception as error:
            log.error("worker.toml has a mistake; the last good settings stay in use", error=cause_of(error))
            return False
        self._seen = seen._replace(named_templates=self.catalog.named_templates)
        if not is_first:
            log.info("settings reloaded")
        return True
