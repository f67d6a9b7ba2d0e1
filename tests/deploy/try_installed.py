"""Uses an installed package as a new user would. `.ci/test-install` runs it with that installation's Python."""

import http.client
import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from keysarium_worker.protocol.paths import template_path

CHECKOUT = Path(__file__).resolve().parents[2]
COMMAND = Path(sys.executable).with_name("keysarium-worker")


def cli(*arguments):
    done = subprocess.run([COMMAND, *arguments], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, f"{arguments}: exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done.stdout


@contextmanager
def running(*arguments):
    with subprocess.Popen([COMMAND, *arguments], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


def files_in(folder):
    return {path.relative_to(folder) for path in Path(folder).rglob("*") if path.is_file()}


def try_templates():
    assert Path(template_path("")).resolve().is_relative_to(Path(sys.prefix).resolve()), "the checkout is in use"
    assert files_in(template_path("")) == files_in(CHECKOUT / "templates")
    cli("init", "--claude")
    assert "[[schedules]]" in Path(".keysarium/worker.toml").read_text()
    assert Path(json.loads(cli("service", "install", "--json"))["unit"]).is_file()


def try_commands():
    """Without the development tools or any extra, every command and every built-in type must still load."""
    for name in re.findall(r"^  (\S+)  ", cli("--help").partition("Commands:")[2], re.MULTILINE):
        cli(name, "--help")
    types = json.loads(cli("list", "--json"))["types"]
    assert {"health-check", "heartbeat"} <= {each["name"] for each in types}
    errors = [each["error"] for each in types if each["error"]]
    assert not errors, errors


def try_dropped_requests():
    with running("serve"):
        for name in ("health-check", "heartbeat"):
            Path(f".keysarium/workers/{name}.json").write_text(json.dumps({"type": name, "worker_id": f"my-{name}"}))
            folder, deadline = Path(f".keysarium/workers/my-{name}"), time.monotonic() + 60
            while not (folder / "status.json").exists():
                assert time.monotonic() < deadline, "the daemon did not take the request"
                time.sleep(0.05)
            cli("wait", folder.name)
            assert json.loads((folder / "status.json").read_text())["status"] == "completed"
            assert json.loads((folder / "output/findings.json").read_text())["checked"]


def try_page():
    with running("web", "--port", "0") as web:
        port = int(re.search(r":(\d+)/$", web.stdout.readline())[1])
        for path, expected in {"/": "health-check", "/static/style.css": "body", "/healthz": "ok"}.items():
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
            connection.request("GET", path)
            reply = connection.getresponse()
            assert (reply.status, expected in reply.read().decode()) == (200, True), path


if __name__ == "__main__":
    home, project = Path(sys.argv[1], "home"), Path(sys.argv[1], "project")
    home.mkdir(parents=True)
    (project / ".keysarium").mkdir(parents=True)
    os.chdir(project)
    os.environ.clear()
    os.environ.update(HOME=str(home), PATH=f"{COMMAND.parent}:{os.defpath}")
    try_templates()
    try_dropped_requests()
    try_page()
    try_commands()
