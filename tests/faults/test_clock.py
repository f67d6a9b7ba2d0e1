"""The clock jumps, the machine sleeps, and the daemon is down or killed while slots come due."""

import json
import os
import signal
import time
from datetime import UTC, datetime

import pytest

from tests.support.faults import INJECTED, MARK, Clock, await_rescans
from tests.support.site import GATED, shell_worker
from tests.support.waiting import eventually

HOUR = 3600
SCHEDULES = (
    shell_worker("interval", MARK),
    shell_worker("hourly", MARK),
    '[[schedules]]\ntype = "interval"\nevery = "1h"',
    '[[schedules]]\ntype = "hourly"\ncron = "0 * * * *"\ntimezone = "UTC"',
)


def runs(site):
    types = [status["type"] for status in site.statuses() if status.get("trigger") == "schedule"]
    return types.count("interval"), types.count("hourly")


def settled_runs(site, expected):
    eventually(lambda: runs(site) == expected, what=f"{expected} runs")
    await_rescans(site)
    return runs(site)


@pytest.fixture
def clock(site):
    clock = Clock(site)
    clock.set(datetime.now(UTC).replace(minute=10).timestamp())
    return clock


def test_a_jump_reaps_nobody_and_gives_one_catch_up_run(site, clock):
    site.configure("[daemon]\nmax_concurrent = 5", shell_worker("slow", GATED), *SCHEDULES)
    site.write(".keysarium/workers/ext/status.json", json.dumps({"status": "running"}))
    os.utime(site.workers / "ext/status.json", (time.time() + HOUR,) * 2)
    site.serve(command=INJECTED)
    site.wait_started(site.drop("slow", "w"))
    assert settled_runs(site, (1, 0)) == (1, 0)

    clock.jump(8 * HOUR)
    assert settled_runs(site, (2, 1)) == (2, 1)
    clock.jump(-16 * HOUR)
    await_rescans(site, 2)
    assert runs(site) == (2, 1)
    clock.jump(HOUR + 60)
    assert settled_runs(site, (3, 2)) == (3, 2)

    assert [site.registry()[name]["status"] for name in ("w", "ext")] == ["running", "running"]
    site.write("go", "")
    assert site.wait("w")["status"] == "completed"


def test_slots_missed_while_asleep_or_down_become_one_run_and_a_restart_repeats_none(site, clock):
    site.configure(*SCHEDULES)
    site.serve(command=INJECTED)
    eventually(lambda: runs(site) == (1, 0) and site.statuses()[0]["status"] == "completed")
    site.daemon.send_signal(signal.SIGSTOP)
    clock.jump(8 * HOUR)
    site.daemon.send_signal(signal.SIGCONT)
    assert settled_runs(site, (2, 1)) == (2, 1)

    site.kill_daemon()
    site.serve(command=INJECTED)
    assert settled_runs(site, (2, 1)) == (2, 1)

    site.kill_daemon()
    clock.jump(5 * HOUR)
    assert [each["overdue"] for each in site.cli_json("schedules", command=INJECTED)["schedules"]] == [True, True]
    site.serve(command=INJECTED)
    assert settled_runs(site, (3, 2)) == (3, 2)


@pytest.mark.parametrize("step", ["schedule.taken", "claim.staged", "schedule.created"])
def test_a_slot_runs_once_wherever_the_daemon_is_killed(site, step):
    site.configure(SCHEDULES[0], SCHEDULES[2])
    assert site.serve(env={"KEYSARIUM_WORKER_CRASH_AT": step}, wait=False).wait(60) == -signal.SIGKILL
    site.serve()
    assert settled_runs(site, (1, 0)) == (1, 0)
    assert site.starts(site.wait(site.folders()[0])["worker_id"]) == 1
