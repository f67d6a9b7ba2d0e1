"""What `doctor` looks at. Each checkup tries the real thing, and says how to mend it."""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass

from keysarium_worker.alerts.book import channel_states
from keysarium_worker.alerts.launch import check_alerts
from keysarium_worker.alerts.orders import routes_of
from keysarium_worker.catalog.catalog import Catalog
from keysarium_worker.catalog.types import WorkerType
from keysarium_worker.daemon.watcher import Watcher
from keysarium_worker.protocol.errors import ConfigError, cause_of
from keysarium_worker.protocol.files import touch
from keysarium_worker.protocol.paths import Project
from keysarium_worker.protocol.request import is_request_name
from keysarium_worker.runner import linux
from keysarium_worker.runner.describe import describe, load_catalog
from keysarium_worker.runner.plan import UNCONFINED
from keysarium_worker.state.daemon_lock import describe_daemon
from keysarium_worker.state.overview import Overview

_LITTLE_SPACE = 50 << 20
_TRY_A_WRITE = """
import sys
from keysarium_worker.runner.linux import restrict_writes
restrict_writes([])
try:
    open(sys.argv[1], "w")
except PermissionError:
    print("refused")
"""


@dataclass(frozen=True, slots=True)
class Checkup:
    name: str
    status: str  # ok, info, warn or fail
    message: str
    fix: str | None = None


def examine(project: Project) -> Iterator[Checkup]:
    overview, catalog = Overview(project), None
    try:
        catalog = load_catalog(project)
        check_alerts(catalog)
        yield Checkup(
            "config", "ok", project.config if os.path.exists(project.config) else "no worker.toml; the defaults apply"
        )
        yield from _types(catalog)
        yield from _alerts(catalog)
    except ConfigError as error:
        yield Checkup("config", "fail", str(error), "Correct that key. A running daemon keeps its last good settings.")
    yield _daemon(project, overview)
    yield _isolation(catalog.config.daemon.isolation if catalog else "auto")
    yield from _folder(project, catalog.config.daemon.watch if catalog else "auto")
    yield from _state(project, overview, has_config=catalog is not None)


def _types(catalog: Catalog) -> Iterator[Checkup]:
    described, sound = describe(catalog.project, catalog.config, list(catalog.types.values())), []
    for name, each in sorted(catalog.types.items()):
        if error := described[name].error:
            yield Checkup(f"type {name}", "fail", error, "Mend its code, or its table in worker.toml.")
        elif each.command and not _can_find(catalog.project, each, each.command[0]):
            fix = "Install it, make it executable, or give its full path."
            yield Checkup(f"type {name}", "fail", f"the program {each.command[0]} is not found", fix)
        else:
            sound.append(name)
        yield from (Checkup(f"type {name}", "info", note) for note in described[name].notes)
    if sound:
        yield Checkup("types", "ok", ", ".join(sound))
    if unset := sorted(
        name for name in catalog.config.secret_names if name.isidentifier() and not os.environ.get(name)
    ):
        yield Checkup("secrets", "warn", f"not set here: {', '.join(unset)}", "Export them where the daemon starts.")


def _can_find(project: Project, worker_type: WorkerType, program: str) -> bool:
    path = worker_type.options.env.get("PATH")
    return shutil.which(os.path.join(project.root, program) if "/" in program else program, path=path) is not None


def _alerts(catalog: Catalog) -> Iterator[Checkup]:
    """Sends nothing: it tells what the last tries gave."""
    if not (routes := routes_of(catalog.config.alerts)):
        return
    fix = "Try it with `keysarium-worker alerts test`."
    failing = [each for each in channel_states(catalog.project, routes) if each.error]
    for each in failing:
        yield Checkup("alerts", "warn", f"{each.channel}: {each.error}; {each.waiting} message(s) wait", fix)
    if not failing:
        yield Checkup("alerts", "info", f"{len(routes)} channel(s); `keysarium-worker alerts test` tries each")


def _daemon(project: Project, overview: Overview) -> Checkup:
    if overview.daemon_running():
        return Checkup("daemon", "ok", f"running ({describe_daemon(project)})")
    waiting = sum(map(is_request_name, os.listdir(project.workers))) if os.path.isdir(project.workers) else 0
    message = "not running" + (f", and {waiting} request file(s) wait for it" if waiting else "")
    return Checkup("daemon", "warn", message, "Start it with `keysarium-worker serve`.")


def _isolation(setting: str) -> Checkup:
    if setting == "off":
        return Checkup("isolation", "warn", "turned off, so jobs can write wherever you can", 'Set isolation = "auto".')
    if not linux.landlock_abi():
        if setting == "require":
            return Checkup("isolation", "fail", UNCONFINED)
        fix = "Use Linux 5.13 or newer with Landlock enabled, and leave KEYSARIUM_WORKER_PORTABLE unset."
        return Checkup("isolation", "warn", "no Landlock here, so jobs can write wherever you can", fix)
    with tempfile.TemporaryDirectory() as scratch:
        trial = subprocess.run(
            [sys.executable, "-P", "-c", _TRY_A_WRITE, f"{scratch}/x"], capture_output=True, text=True
        )
    if trial.stdout.strip() != "refused":
        cause = trial.stderr.strip().rpartition("\n")[2] or "a confined write went through"
        return Checkup(
            "isolation", "fail", f"Landlock does not work: {cause}", 'Allow its calls, or set isolation = "off".'
        )
    return Checkup("isolation", "ok", f"Landlock (ABI {linux.landlock_abi()}) refused a trial write")


def _folder(project: Project, watch: str) -> Iterator[Checkup]:
    nearest = next(path for path in (project.workers, project.home, project.root) if os.path.lexists(path))
    try:
        with tempfile.TemporaryDirectory(prefix=".doctor-", dir=nearest) as scratch:
            yield _file_events(scratch) if watch == "auto" else Checkup("file events", "ok", "not used; watch is poll")
    except OSError as error:
        fix = "Make it a folder that this user may write."
        yield Checkup("folder", "fail", f"{nearest} cannot be written: {error.strerror}", fix)
        return
    if (free := shutil.disk_usage(nearest).free) < _LITTLE_SPACE:
        yield Checkup(
            "disk", "warn", f"only {free >> 20} MiB free", "Free some, for one with `keysarium-worker prune`."
        )


def _file_events(scratch: str) -> Checkup:
    heard = threading.Event()
    watcher = Watcher(scratch, heard.set, lambda _: None)
    try:
        watcher.keep_watching(True)
        touch(f"{scratch}/probe")
        if heard.wait(2):
            return Checkup("file events", "ok", "a trial file was noticed")
    finally:
        watcher.stop()
    fix = 'Raise fs.inotify.max_user_instances, or on a network file system set watch = "poll".'
    return Checkup("file events", "warn", "none arrive, so a request may wait up to a second", fix)


def _state(project: Project, overview: Overview, *, has_config: bool) -> Iterator[Checkup]:
    try:
        overview.registry()
    except (OSError, ValueError) as error:
        yield Checkup("registry", "warn", f"cannot be read: {cause_of(error)}", "The daemon rebuilds it when it runs.")
    for name, cause in overview.damaged_state().items():
        fix = f"Delete it once you have looked at it: {project.state_file(name)}"
        yield Checkup("state", "warn", f"{name}: {cause}", fix)
    for name, breaker in overview.breakers().items():
        if breaker.state != "closed":
            fix = f"See `keysarium-worker report {name}`. Any run that succeeds closes it."
            yield Checkup(
                "breaker", "warn", f"{name} is {breaker.state} after {breaker.failures} failures in a row", fix
            )
    for schedule in overview.schedules() if has_config else ():
        if schedule.overdue:
            yield Checkup("schedule", "warn", f"{schedule.name} is overdue", "Keep a daemon running.")
