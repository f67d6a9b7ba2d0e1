import os

import click

from keysarium_worker.cli import options
from keysarium_worker.cli.output import print_json, warn
from keysarium_worker.cli.result import show_result
from keysarium_worker.client import Client
from keysarium_worker.protocol.errors import UnknownWorker
from keysarium_worker.protocol.paths import Project
from keysarium_worker.protocol.status import WorkerStatus
from keysarium_worker.protocol.text import quoted
from keysarium_worker.state.registry import is_folder_name


@click.command("report")
@click.argument("name", metavar="[ID or TYPE]", required=False)
@options.fail_on_option
@options.json_option
@options.with_project
def command(project: Project, name: str | None, fail_on: str | None, as_json: bool) -> int:
    """Show a finished run's report. For a type, or with no argument, the newest."""
    client = Client(project.root)
    is_id = name is not None and is_folder_name(name) and os.path.isdir(project.worker(name).path)
    status = (None if is_id else _newest(client, name)) or _by_id(client, name)
    if not status.is_final:
        warn(f"{status.worker_id} is still {status.status}; `keysarium-worker wait {status.worker_id}` waits for it")
    if as_json:
        findings = client.findings(status.worker_id) if status.status == "completed" else None
        found = {key: getattr(findings, key) for key in findings.__slots__} if findings else {"findings": None}
        print_json(status.to_dict() | found | {"report_text": findings and client.report(status.worker_id)})
    elif status.is_final:
        show_result(client, status)
    return options.exit_code(status, fail_on)


def _newest(client: Client, worker_type: str | None) -> WorkerStatus | None:
    """A failed run counts: an older, better report would say that all is well."""
    ran = [each for each in client.workers(worker_type) if each.status in ("completed", "failed")]
    ran = [each for each in ran if each.reason != "rejected"]
    return max(reversed(ran), key=lambda each: each.completed_at or "", default=None)


def _by_id(client: Client, name: str | None) -> WorkerStatus:
    if name is None:
        raise UnknownWorker("no worker has finished yet; try `keysarium-worker run health-check`")
    try:
        return client.status(name)
    except UnknownWorker as error:
        raise UnknownWorker(f"{error}, and no run of a type {quoted(name)} has finished") from None
