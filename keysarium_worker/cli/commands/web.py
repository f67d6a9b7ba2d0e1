import click

from keysarium_worker.cli.options import with_project
from keysarium_worker.cli.output import say, warn
from keysarium_worker.protocol.paths import Project


@click.command("web")
@click.option("--host", metavar="H", default="127.0.0.1", show_default=True, help="Beyond loopback needs a token.")
@click.option(
    "--port", metavar="N", type=click.IntRange(0, 65535), default=8765, show_default=True, help="0 takes a free one."
)
@with_project
def command(project: Project, host: str, port: int) -> None:
    """Serve the live page, the JSON API and Prometheus metrics. Needs no daemon."""
    from keysarium_worker.web.server import serve

    serve(project, host, port, say=say, warn=warn)
