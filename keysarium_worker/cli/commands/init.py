import os

import click

from keysarium_worker.cli import options
from keysarium_worker.cli.output import print_json, say
from keysarium_worker.protocol.files import read_bytes, write_atomic
from keysarium_worker.protocol.paths import Project, template_path


@click.command("init")
@options.json_option
@options.with_project
def command(project: Project, as_json: bool) -> None:
    """Write a commented .keysarium/worker.toml, unless there is one."""
    project.prepare()
    if is_new := not os.path.lexists(project.config):
        write_atomic(project.config, read_bytes(template_path("worker.toml")))
    if as_json:
        print_json({"config": project.config, "created": is_new})
    elif is_new:
        say(f"Wrote {project.config}. Next: keysarium-worker serve")
    else:
        say(f"{project.config} exists, and is left as it is.")
