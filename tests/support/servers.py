"""Real servers on loopback, each on a free port. A test that needs a program which is not installed is skipped."""

import glob
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.support.waiting import eventually

HOST = "127.0.0.1"


def free_port():
    with socket.create_server((HOST, 0)) as taken:
        return taken.getsockname()[1]


@contextmanager
def closed_port():
    """A port that refuses connections, and that nobody else can take meanwhile."""
    with socket.socket() as held:
        held.bind((HOST, 0))
        yield held.getsockname()[1]


@contextmanager
def silent_port():
    """A port that takes connections and never answers."""
    with socket.create_server((HOST, 0), backlog=1024) as listener:
        yield listener.getsockname()[1]


@dataclass
class Server:
    port: int
    url: str
    process: subprocess.Popen | None = None


@contextmanager
def _running(command_for, ready_text, folder, port=None, stop_signal=signal.SIGKILL, **options):
    """Start a server, on another port if somebody took the first, and give its port and process."""
    log = Path(folder, "server.log")
    for _ in range(5):
        chosen = port or free_port()
        with open(log, "wb") as output:
            process = subprocess.Popen(
                command_for(chosen), cwd=folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options
            )
        try:
            eventually(lambda: process.poll() is not None or ready_text in log.read_text().lower(), 60)  # noqa: B023
            if process.poll() is None:
                yield chosen, process
                return
        finally:
            process.send_signal(stop_signal)
            process.wait()
    raise AssertionError(f"the server did not start:\n{log.read_text()}")


@contextmanager
def redis_server(*arguments, password=None, port=None):
    """An empty Redis that saves nothing. `arguments` go to redis-server."""
    if not (program := shutil.which("redis-server")):
        pytest.skip("redis-server is not installed")
    command = [program, "--bind", HOST, "--save", "", *(["--requirepass", password] if password else []), *arguments]
    with (
        tempfile.TemporaryDirectory() as folder,
        _running(lambda port: [*command, "--port", str(port)], "ready to accept", folder, port) as (port, process),
    ):
        yield Server(port, f"redis://{f':{password}@' if password else ''}{HOST}:{port}/0", process)


@contextmanager
def postgres_server(*, rules=("host all all 127.0.0.1/32 trust",), sql=(), files=None, settings=()):
    """A new cluster whose superuser is `postgres`, with `rules` as its pg_hba.conf, and `sql` run before it starts."""
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    if not found:
        pytest.skip("PostgreSQL is not installed")
    programs, as_user = Path(found).resolve().parent, {}
    # Not under pytest's folder, which only its owner may enter: PostgreSQL refuses to run as root.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            as_user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)

        def run(program, *arguments, text=""):
            command = [programs / program, *arguments]
            done = subprocess.run(command, cwd=folder, input=text, capture_output=True, text=True, **as_user)
            assert done.returncode == 0, done.stderr

        run("initdb", "-D", "data", "-U", "postgres", "--no-sync", "--no-locale", "-E", "UTF8")
        for name, content in {"pg_hba.conf": "\n".join(rules).encode(), **(files or {})}.items():
            (path := Path(folder, "data", name)).write_bytes(content)
            path.chmod(0o600)
            os.chown(path, as_user.get("user", -1), as_user.get("group", -1))
        if sql:
            run("postgres", "--single", "-F", "-D", "data", "-c", "exit_on_error=on", "postgres", text="\n".join(sql))
        command = [programs / "postgres", "-D", "data", "-F", "-h", HOST, "-k", folder]
        command += [f"--{setting}" for setting in settings]
        with _running(
            lambda port: [*command, "-p", str(port)], "ready to accept", folder, None, signal.SIGQUIT, **as_user
        ) as (port, process):
            yield Server(port, f"postgresql://postgres@{HOST}:{port}/postgres", process)


class _Handler(BaseHTTPRequestHandler):
    def reply(self, status=200, body=b"", **headers):
        """With `body` None, only the head is sent, and the route goes on to write to `wfile`."""
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, value in (headers | ({} if body is None else {"Content_Length": len(body)})).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body or b"")

    def do_GET(self):
        self.server.requests.append(self)
        route = self.server.routes.get(self.path.partition("?")[0], (404,))
        with suppress(OSError):
            route(self) if callable(route) else self.reply(*route)

    do_POST = do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


class _WebServer(ThreadingHTTPServer):
    request_queue_size = 1024

    def server_bind(self):  # without the look-up of its own name
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)

    def handle_error(self, request, client_address):
        pass


@contextmanager
def web_server(routes, *, tls=None, port=0):
    """`routes` maps a path to `(status, body)`, or to a function of the request. Has `url`, `port` and `requests`."""
    with _WebServer((HOST, port), _Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        server.routes, server.requests, server.port = routes, [], server.socket.getsockname()[1]
        server.url = f"{'https' if tls else 'http'}://{HOST}:{server.port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
