"""All that a runner needs to run one worker. It never reads worker.toml itself."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from keysarium_worker.catalog.catalog import Catalog
from keysarium_worker.catalog.types import WorkerType
from keysarium_worker.config.load import Config, config_error
from keysarium_worker.config.web import DEFAULT_TOKEN_VARIABLE
from keysarium_worker.protocol.paths import Project
from keysarium_worker.runner import linux

UNCONFINED = (
    'isolation is "require", but this system has no Landlock (Linux 5.13 or newer); set "auto" to run unconfined'
)

project_at = lru_cache(maxsize=1)(Project)  # a runner resolves the paths once, and its jobs inherit them


@dataclass(slots=True)
class Plan:
    root: str
    worker_id: str
    folder: str  # the worker's
    type: str
    command: list[str] | None
    target: str | None
    imports_project: bool
    keys: dict[str, Any]
    options: dict[str, Any]  # the fields of `Options`, already checked
    hidden: list[str]  # variables that the job must not get
    isolation: str
    sync: bool
    needs: dict[str, Any] | None = None  # what the type's code declared, once it has been loaded
    relay: dict[str, Any] | None = None  # for a worker that is to run on a node: the `[cluster]` table
    is_tethered: bool = False  # the job is stopped if whoever sent this plan dies


def plan_for(project: Project, config: Config, worker_type: WorkerType, worker_id: str) -> Plan:
    return Plan(
        root=project.root,
        worker_id=worker_id,
        folder=f"{project.workers}/{worker_id}",
        type=worker_type.name,
        command=worker_type.command,
        target=worker_type.target,
        imports_project=worker_type.kind == "python",
        keys=worker_type.keys,
        options=vars(worker_type.options),
        hidden=["CLAUDECODE", DEFAULT_TOKEN_VARIABLE, *(config.secret_names - worker_type.secret_names)],
        isolation=config.daemon.isolation,
        sync=config.daemon.durable,
        relay=vars(config.cluster) if config.cluster and worker_type.options.queue else None,
    )


def isolation_of(setting: str) -> str:
    return "landlock" if setting != "off" and linux.landlock_abi() else "none"


def check_isolation(catalog: Catalog) -> None:
    if catalog.config.daemon.isolation == "require" and not linux.landlock_abi():
        raise config_error(catalog.project, f"daemon.isolation: {UNCONFINED}")
