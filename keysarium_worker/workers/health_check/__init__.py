"""The `health-check` worker type."""

from keysarium_worker import sdk
from keysarium_worker.workers.health_check.options import Params, Settings


@sdk.worker
def worker(ctx: sdk.Context, params: Params, settings: Settings) -> str:
    """Check a project's skills, governance files, researches, witness chains, workers and brain exports."""
    from keysarium_worker.workers.health_check.checks import run_checks

    return run_checks(ctx, params, settings)
