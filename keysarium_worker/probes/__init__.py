"""Checks of services, files and processes, shared by the heartbeat and the observer. Importing this is cheap."""

from collections.abc import Callable, Sequence

from keysarium_worker.probes.model import Criticality, Probe, ProbeResult, mistakes_of
from keysarium_worker.sdk import Context

__all__ = ["Criticality", "Probe", "ProbeResult", "mistakes_of", "run_probes"]


def run_probes(
    probes: Sequence[Probe], ctx: Context, deadline: float = 15, *, mask: Callable[[str], str] = str
) -> list[ProbeResult]:
    """Run the probes side by side for at most `deadline` seconds: one result for each, in their order.

    A `process` probe needs `@worker(needs_processes=True)`. Results that are to be reused are kept in `ctx.state_dir`.
    `mask` hides more than the probes' own secrets, in each message before it is shortened, kept or returned.
    """
    if not probes:
        return []
    from keysarium_worker.probes.batch import run_batch

    return run_batch(probes, ctx, deadline, mask)
