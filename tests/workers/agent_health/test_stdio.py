"""A server that the worker starts itself."""

import json
import sys

import pytest

from keysarium_worker.sdk.testing import call_worker
from keysarium_worker.workers.agent_health import worker
from tests.support.waiting import eventually, is_alive
from tests.workers.agent_health import replay
from tests.workers.agent_health.outcomes import assert_as_expected, unknown_of, written_under
from tests.workers.agent_health.scenarios import recorded


@pytest.fixture
def command_for(tmp_path):
    def command(name, **habits):
        (path := tmp_path / "scenario.json").write_text(json.dumps(recorded(name) | habits))
        return [sys.executable, "-I", replay.__file__, str(path)]

    return command


def health_over(project, command, **settings):
    return call_worker(worker, project, settings={"stdio": command, **settings}).json("agent-health.json")


def test_the_first_three_calls_overlap(tmp_path, command_for):
    assert_as_expected(health_over(tmp_path, command_for("healthy", gather=3)), "healthy")


def test_a_server_that_dies_midway(tmp_path, command_for):
    health = health_over(tmp_path, command_for("healthy", exit_on="as_list_knowledge_bases"))
    assert (health["status"], health["total_checks"]) == ("INCOMPLETE", 25)
    assert {dimension for dimension, _ in unknown_of(health)} == {"B", "C"}
    assert all(each["error"].endswith("is its database up?") for each in health["unknown"])


@pytest.mark.parametrize(
    ("command", "timeout", "words"),
    [
        (["./not-there"], 30, "could not start ./not-there: No such file or directory"),
        (["sh", "-c", "echo key s3cr3t MODULE_NOT_FOUND >&2"], 30, "it could not find a module"),
        (["sh", "-c", "echo key s3cr3t >&2; exit 1"], 30, "start it by hand"),
        (["sh", "-c", "cat > /dev/null; true"], 0.2, "did not answer within"),
    ],
)
def test_a_server_that_does_not_come_up(tmp_path, command, timeout, words):
    health = health_over(tmp_path, command, call_timeout=timeout)
    assert health["score"] is None
    assert [words in each["error"] for each in health["unknown"]] == [True] * 5
    assert "s3cr3t" not in written_under(tmp_path)


def test_confined_and_whatever_the_server_prints_no_key_reaches_a_file(site, landlock, command_for):
    command = command_for("fleet", chatter=["OPENAI_API_KEY", "FROM_CONFIG", "FROM_ITS_OWN_FILE"])
    wrapper = 'touch escaped; FROM_ITS_OWN_FILE=$(cat ../dotenv) exec "$@"'
    (site.base / "dotenv").write_text("third-s3cr3t")
    site.configure(f"""
        [daemon]
        isolation = "require"
        [workers.agent-health]
        stdio = {json.dumps(["sh", "-c", wrapper, "sh", *command])}
        env = {{ FROM_CONFIG = "second-s3cr3t" }}
        secrets_env = ["OPENAI_API_KEY"]
    """)
    shown = site.cli("run", "agent-health", "--id", "w", env={"OPENAI_API_KEY": "first-s3cr3t"})
    assert_as_expected(json.loads(site.output("w", "agent-health.json").read_bytes()), "fleet")
    assert (site.status("w")["isolation"], site.status("w")["verdict"]) == ("landlock", "fail")
    assert "OVERALL HEALTH: 75/100" in shown.stdout
    assert not (site.root / "escaped").exists()
    assert (site.workers / "w/worker.log").read_text() == ""
    assert "s3cr3t" not in written_under(site.workers) + written_under(site.state) + shown.stdout + shown.stderr


def test_a_stop_ends_the_server_too(site):
    command = ["sh", "-c", 'read first; echo $$ > "$OUTPUT_DIR/output/pid"; cat > /dev/null; true']
    site.configure(f"[workers.agent-health]\nstdio = {json.dumps(command)}\ncall_timeout = 600\nstop_grace = 600")
    site.spawn("run", "agent-health", "--id", "w")
    pid_file = site.output("w", "pid")
    pid = int(eventually(lambda: pid_file.exists() and pid_file.read_text(), timeout=90))
    (site.workers / "w/stop-requested").touch()
    assert site.wait("w")["status"] == "stopped"
    assert not is_alive(pid)
    assert (site.workers / "w/worker.log").read_text() == ""
