"""SIGKILL, to each process and at each step."""

import json
import os
import shutil
import signal
import subprocess

import psutil
import pytest

from tests.support.faults import MARK, QUICK, await_rescans, fork_server_of, runner_of
from tests.support.site import GATED, Site, shell_worker
from tests.support.waiting import eventually, is_alive

DAEMON_STEPS = [
    "claim.read",
    "claim.renamed",
    "claim.staging",
    "claim.staged",
    "claim.published",
    "claim.released",
    "handover.locked",
    "handover.sent",
]
MARKING_FUNCTION = """
    def mark(ctx):
        with open(ctx.state_dir / f"{ctx.worker_id}.started", "a") as marks:
            marks.write("x\\n")
"""


def hidden_files(site):
    return [name for name in os.listdir(site.workers) if name.startswith(".") and name != ".gitignore"]


@pytest.mark.parametrize("step", DAEMON_STEPS)
def test_a_daemon_killed_at_any_step_loses_and_repeats_nothing(site, step):
    site.configure(QUICK)
    (site.workers / "a.json").write_text('{"type": "quick"}')
    assert site.serve(env={"KEYSARIUM_WORKER_CRASH_AT": step}, wait=False).wait(60) == -signal.SIGKILL

    site.serve()

    status = site.wait_for_file("a.json")
    assert (status["status"], site.starts(status["worker_id"])) == ("completed", 1)
    site.wait_listed(status["worker_id"], "completed")
    assert (site.folders(), hidden_files(site)) == ([status["worker_id"]], [])
    assert [event["event"] for event in site.events()] == ["queued", "running", "completed"]


def test_a_refusal_that_is_cut_short_is_recorded_once(site):
    (site.workers / "a.json").write_text('{"type": "nothing"}')
    site.serve(env={"KEYSARIUM_WORKER_CRASH_AT": "claim.published"}, wait=False).wait(60)
    site.serve()
    eventually(lambda: site.registry() and not hidden_files(site))
    assert [status["reason"] for status in site.statuses()] == ["rejected"]


@pytest.mark.parametrize("kind", ["command", "python"])
@pytest.mark.parametrize(
    ("step", "end", "starts"),
    [
        ("start.received", ("completed", None), {1}),
        ("start.prepared", ("completed", None), {1}),
        ("start.announced", ("failed", "lost"), {0}),
        ("start.begun", ("failed", "lost"), {0, 1}),
        ("finish.exited", ("failed", "lost"), {1}),
        ("finish.tidied", ("failed", "lost"), {1}),
        ("finish.written", ("completed", None), {1}),
    ],
)
def test_a_runner_killed_at_any_step_gives_one_end_and_one_start_at_most(site, kind, step, end, starts):
    site.write("jobs.py", MARKING_FUNCTION)
    site.configure(QUICK if kind == "command" else '[workers.quick]\npython = "jobs:mark"')
    # Through `run`, so that the daemon which cleans up, and its runners, are not armed too.
    crashed = site.spawn(
        "run", "quick", "--id", "w", env={"KEYSARIUM_WORKER_CRASH_AT": step}, stderr=subprocess.DEVNULL
    )
    crashed.wait(60)
    (site.workers / "w/stop-requested").unlink(missing_ok=True)
    if site.status("w")["status"] not in ("completed", "failed"):
        site.serve()

    status = site.wait("w")

    assert (status["status"], status["reason"]) == end
    assert site.starts("w") in starts
    assert not (site.workers / "w/job").exists()


def test_a_restart_finds_queued_running_and_finished_workers_as_they_are(either_site):
    site = either_site
    site.configure(shell_worker("slow", GATED), shell_worker("seven", f"CODE=7; {GATED}"))
    site.serve()
    for worker_type, worker_id in [("seven", "seven"), ("slow", "a"), ("slow", "b")]:
        site.wait_started(site.drop(worker_type, worker_id))
    for worker_id in ("c", "d"):
        site.wait_listed(site.drop("slow", worker_id), "queued")
    site.kill_daemon()
    site.write("go-seven", "")
    assert site.wait("seven")["exit_code"] == 7

    site.serve()

    site.wait_started("c")
    assert site.wait_listed("seven", "failed")["reason"] == "error"
    await_rescans(site)
    assert site.status("d")["status"] == "queued"
    (site.workers / "a/stop-requested").touch()
    site.wait_listed("a", "stopped")
    site.write("go", "")
    assert [site.wait_listed(name, "completed")["reason"] for name in "bcd"] == [None] * 3
    assert [site.starts(name) for name in ("seven", *"abcd")] == [1] * 5
    assert [event["event"] for event in site.events("seven")] == ["queued", "running", "failed"]


LEAVES_CHILDREN = f"""
    sleep 600 & echo $! > "$STATE_DIR/pids"
    setsid sleep 600 & echo $! >> "$STATE_DIR/pids"
    env -i sleep 600 & echo $! >> "$STATE_DIR/pids"
    {GATED}"""


def children_of(site, worker_type):
    return [int(pid) for pid in (site.state / worker_type / "pids").read_text().split()]


@pytest.mark.parametrize("victims", ["runner", "everything"])
def test_a_dead_runner_means_lost_and_nothing_goes_on_untracked(either_site, victims):
    site = either_site
    site.configure(QUICK, shell_worker("slow", LEAVES_CHILDREN))
    site.serve()
    status = site.wait_started(site.drop("slow", "slow"))
    runner = runner_of(status)
    if victims == "everything":
        helpers = psutil.Process(site.daemon.pid).children()
        site.kill_daemon()
        for process in set(helpers) - {runner}:
            process.kill() if process.is_running() else None
    runner.kill()
    if victims == "everything":
        site.serve()

    assert site.wait_listed("slow", "failed")["reason"] == "lost"

    assert [pid for pid in (status["pid"], *children_of(site, "slow")) if is_alive(pid)] == []
    assert site.run("quick")["status"] == "completed"


@pytest.mark.usefixtures("on_linux")
@pytest.mark.parametrize("kind", ["command", "python"])
def test_a_job_dies_with_its_runner_even_with_no_daemon(site, kind):
    site.write(
        "jobs.py",
        """
        import os, time
        def slow(ctx):
            if os.fork() == 0:
                os.setsid()
                (ctx.state_dir / "pids").write_text(str(os.getpid()))
                (ctx.state_dir / "w.started").write_text("x")
            time.sleep(600)
        """,
    )
    site.configure(
        shell_worker("slow", LEAVES_CHILDREN) if kind == "command" else '[workers.slow]\npython = "jobs:slow"'
    )
    site.serve()
    status = site.wait_started(site.drop("slow", "w"))
    site.kill_daemon()

    runner_of(status).kill()

    eventually(lambda: not is_alive(status["pid"]))
    assert site.cli_json("status", "w")["reason"] == "lost"
    assert site.cli_json("wait", "w", expect=1)["reason"] == site.registry()["w"]["reason"] == "lost"
    assert [pid for pid in children_of(site, "slow") if is_alive(pid)] == []


@pytest.mark.usefixtures("on_linux")
def test_a_dead_fork_server_is_replaced_and_harms_no_job(site):
    site.configure(shell_worker("slow", GATED))
    site.serve()
    for worker_id in ("a", "b"):
        site.wait_started(site.drop("slow", worker_id))
        server = fork_server_of(site)
        server.kill()
        eventually(lambda: not is_alive(server.pid))  # noqa: B023
    site.wait_started(site.drop("slow", "c"))
    site.write("go", "")
    assert [site.wait(name)["status"] for name in "abc"] == ["completed"] * 3


def test_a_process_that_is_not_ours_is_never_signalled(site):
    site.configure(shell_worker("slow", GATED))
    site.serve()
    runner = runner_of(site.wait_started(site.drop("slow", "w")))
    site.kill_daemon()
    runner.kill()
    stranger = site.spawn("600", command=["sleep"], start_new_session=True)
    # As if its pid, and with it the session's number, had been given out again much later.
    record = json.loads((site.workers / "w/.record").read_text())
    record |= {"session": stranger.pid, "born": record["born"] - 100, "seen": record["seen"] - 100}
    (site.workers / "w/.record").write_text(json.dumps(record))
    (site.workers / "w/status.json").write_text(json.dumps(site.status("w") | {"pid": stranger.pid}))
    site.write(".keysarium/workers/ext/status.json", json.dumps({"status": "running", "pid": stranger.pid}))
    os.utime(site.workers / "ext/status.json", (0, 0))

    site.serve()

    assert (site.wait_listed("w", "failed")["reason"], site.wait_listed("ext", "failed")["reason"]) == ("lost", "stale")
    site.cli("stop", "ext")
    assert stranger.poll() is None


def test_a_copy_of_the_project_does_not_kill_the_originals_jobs(site):
    site.configure(shell_worker("slow", GATED))
    site.serve()
    site.wait_started(site.drop("slow", "w"))
    site.wait_listed("w", "running")
    shutil.copytree(site.root, site.base / "copy/project")
    copy = Site(site.base / "copy")
    try:
        assert copy.cli_json("wait", "w", expect=1)["reason"] == "lost"
    finally:
        copy.close()
    site.write("go", "")
    assert site.wait("w")["status"] == "completed"


def test_a_status_that_a_power_cut_emptied_ends_as_lost_and_does_not_run_again(site):
    site.configure(shell_worker("quick", MARK))
    site.cli("run", "quick", "--id", "w")
    (site.workers / "w/status.json").write_bytes(b"")
    site.serve()
    assert (site.wait_listed("w", "failed")["type"], site.status("w")["reason"], site.starts("w")) == (
        "quick",
        "lost",
        1,
    )


def test_sigterm_leaves_workers_running_unless_asked_to_stop_them(site):
    site.configure(shell_worker("slow", GATED))
    site.serve()
    job = site.wait_started(site.drop("slow", "w"))["pid"]
    site.daemon.terminate()
    assert (site.daemon.wait(30), is_alive(job), site.registry()["w"]["status"]) == (0, True, "running")

    site.serve("--stop-workers").terminate()

    assert (site.daemon.wait(30), is_alive(job), site.registry()["w"]["status"]) == (0, False, "stopped")
    eventually(lambda: site.processes() == [])
