import pytest

from keysarium_worker.probes import Probe, run_probes
from keysarium_worker.sdk import Model, worker
from keysarium_worker.sdk.testing import call_worker


class Settings(Model):
    probes: list[Probe]


@pytest.fixture
def run(tmp_path):
    """Run probe tables as a worker would, and give their results."""

    def run(*tables, deadline=30, **options):
        results = []
        is_needed = any(isinstance(table, dict) and table.get("type") == "process" for table in tables)

        @worker(needs_processes=is_needed)
        def watch(ctx, settings: Settings):
            results.extend(run_probes(settings.probes, ctx, deadline, **options))

        call_worker(watch, tmp_path, settings={"probes": list(tables)})
        return results

    return run


@pytest.fixture
def probe(run):
    """Run one probe, and give its result."""
    return lambda kind, deadline=30, **keys: run({"name": "it", "type": kind, **keys}, deadline=deadline)[0]
