"""Running a job for a node: the usual runner, in a folder of the node's choice, and only while the node lives."""

from dataclasses import replace

from keysarium_worker.catalog.catalog import Catalog
from keysarium_worker.protocol.paths import WorkerFolder
from keysarium_worker.runner.channel import Channel
from keysarium_worker.runner.plan import plan_for
from keysarium_worker.runner.source import RunnerSource


def start_tethered(
    source: RunnerSource, url_variable: str, catalog: Catalog, type_name: str, folder: WorkerFolder, lock: int
) -> Channel:
    """The job is stopped when the channel is closed. Raises OSError."""
    plan = plan_for(catalog.project, catalog.config, catalog.find(type_name), folder.worker_id)
    if url_variable not in catalog.config.secret_names:  # worker.toml has changed since the node read it
        plan.hidden.append(url_variable)
    source.collect()
    runner = source.new_runner()
    runner.send({"plan": replace(plan, folder=folder.path, relay=None, is_tethered=True), "backlog": None}, lock)
    return runner
