"""The `agent-health` worker type."""

from keysarium_worker import sdk
from keysarium_worker.workers.agent_health.settings import Params, Settings


@sdk.worker
def worker(ctx: sdk.Context, params: Params, settings: Settings) -> str:
    """Score an Agent Studio installation through its MCP server: flows, models, memory wiring, embeddings, names."""
    if not (settings.url or settings.stdio):
        raise sdk.WorkerError(
            "no Agent Studio server is configured; under [workers.agent-health] in .keysarium/worker.toml, "
            'set url = "https://your-server/mcp" and token_env, or stdio = ["node", "mcp-server/dist/index.js"]'
        )
    from keysarium_worker.workers.agent_health.check import check

    return check(ctx, params, settings)
