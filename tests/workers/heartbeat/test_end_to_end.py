"""Through the command line and the daemon, confined where this system can confine."""

import json
import subprocess
import sys

from keysarium_worker.runner.plan import isolation_of
from tests.support.site import shell_worker
from tests.support.waiting import eventually

SERVER = """
from http.server import BaseHTTPRequestHandler, HTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()

server = HTTPServer(("0.0.0.0", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
"""


def beat(site, name, **params):
    status = site.run("heartbeat", name, params=params)
    assert (status["status"], status["isolation"]) == ("completed", isolation_of("auto")), status
    output, found = (json.loads(site.output(name, file).read_text()) for file in ("heartbeat.json", "findings.json"))
    assert found["unchecked"] == []
    return output, {each["key"]: each["severity"] for each in found["findings"]}


def test_with_no_config_the_second_beat_prints_one_word(home):
    home.write(".claude/skills/explore/SKILL.md", "Not yet approved, which is only an info.")
    assert home.site.cli("run", "heartbeat", "-p", "mode=status").stdout == "HEARTBEAT_OK\n"
    assert not (home.root / "_audit").exists()

    first = home.site.cli("run", "heartbeat").stdout
    [digest] = home.digests()
    written = digest.stat().st_mtime_ns

    assert first.endswith(f"CHANGED (first beat): _audit/digests/{digest.name}\n")
    assert home.site.cli("run", "heartbeat").stdout == "HEARTBEAT_OK\n"
    assert (home.digests(), digest.stat().st_mtime_ns) == ([digest], written)


def test_four_planted_faults_are_found_and_then_resolved(home, make_key):
    site, key = home.site, make_key()
    site.configure('[workers.heartbeat]\ntask_files = ["tasks.json"]')
    skill = home.write(".claude/skills/explore/SKILL.md", "as approved")
    site.cli("approve-skill", "explore")
    skill.write_text("changed")
    leak = home.write("settings.py", f'KEY = "{key}"')
    tasks = home.write("tasks.json", '[{"id": "t1", "status": "RUNNING", "updated_at": "2020-01-01T00:00:00Z"}]')
    server = site.spawn("-c", SERVER, command=[sys.executable], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    port = int(server.stdout.readline())
    site.serve()

    output, found = beat(site, "planted")
    [secret] = (name for name in found if name.startswith("security/secret/settings.py/"))
    assert found == {
        secret: "emergency",
        f"security/listener/{port}": "critical",
        "security/skill/explore": "warning",
        "tasks/file/tasks.json/t1/stuck": "warning",
    }
    assert len(output["escalations"]) == 3

    server.kill()
    server.wait()
    leak.unlink()
    skill.write_text("as approved")
    tasks.write_text("[]")
    output, left = beat(site, "mended")

    assert (left, sorted(output["resolved"])) == ({}, sorted(found))
    assert "4 resolved" in (home.root / output["digest"]).read_text()
    assert home.files_holding(key[20:60]) == []
    assert key[20:60] not in site.log()


def test_a_failing_schedule_is_reported_and_the_heartbeats_own_runs_are_not(home):
    site = home.site
    site.configure(
        '[daemon]\nbreaker_cooldown = "1h"',
        shell_worker("sync", "exit 3"),
        '[[schedules]]\ntype = "sync"\nevery = "100ms"',
    )
    site.serve()
    eventually(lambda: sum(each["status"] == "failed" for each in site.statuses()) >= 5)
    eventually(lambda: "tasks/breaker/sync" in {each.key for each in home.beat("status").findings})

    _, found = beat(site, "first", mode="daily")
    assert found == {"health/failures/sync": "warning", "tasks/breaker/sync": "warning"}
    for number in range(10):
        site.wait(site.drop("heartbeat", f"refused-{number}", params={"mode": "weekly"}))
    assert beat(site, "second")[0]["result"] == "HEARTBEAT_OK"
