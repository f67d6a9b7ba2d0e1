from contextlib import suppress

import click

from keysarium_worker.cli import options
from keysarium_worker.protocol.paths import Project


@click.command("mcp")
@options.with_project
def command(project: Project) -> None:
    """Serve the workers to an agent, as an MCP server on stdin and stdout. Needs no daemon."""
    from keysarium_worker.mcp.server import build_server

    with suppress(KeyboardInterrupt):
        build_server(project).run("stdio")
