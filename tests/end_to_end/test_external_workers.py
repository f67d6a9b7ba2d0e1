"""Workers that Keysarium's own `/workers` command made, beside ours."""

import json
import os
import shutil
import time

from tests.support.faults import QUICK, await_rescans
from tests.support.waiting import eventually


def write_status(site, name, content, age=0):
    path = site.write(
        f".keysarium/workers/{name}/status.json", content if isinstance(content, str) else json.dumps(content)
    )
    os.utime(path, (time.time() - age,) * 2)


def test_they_are_listed_with_their_keys_and_count_towards_the_limit(site):
    site.configure("[daemon]\nmax_concurrent = 2", QUICK)
    entries = [
        {"worker_id": "both", "type": "consolidate", "status": "starting", "model": "sonnet", "task_id": "t1"},
        {"worker_id": "entry-only", "type": "dream-cycle", "status": "running", "retry_count": "1"},
        {"worker_id": "../escape", "status": "running"},
    ]
    site.write(".keysarium/workers/registry.json", json.dumps({"active_workers": entries, "note": "kept"}))
    write_status(site, "both", {"status": "Running", "progress": {"items_processed": "3"}})
    write_status(site, "half", '{"status": "runn')
    site.serve()

    listed = site.registry()
    assert {name: entry["status"] for name, entry in listed.items()} == {
        "both": "running",
        "entry-only": "running",
        "half": "unknown",
    }
    assert [listed["both"][key] for key in ("type", "model", "task_id")] == ["consolidate", "sonnet", "t1"]
    assert listed["entry-only"]["retry_count"] == 1
    assert json.loads((site.workers / "registry.json").read_text())["note"] == "kept"
    assert site.cli_json("status", "both")["progress"]["items_processed"] == 3
    site.wait_listed(site.drop("quick", "w"), "queued")
    (site.workers / "again.json").write_text('{"type": "quick", "worker_id": "entry-only"}')
    eventually(lambda: [entry for entry in site.registry().values() if entry["reason"] == "rejected"])

    write_status(site, "both", {"status": "completed"})

    site.wait_listed("w", "completed")
    site.kill_daemon()
    site.serve()
    assert (site.registry()["both"]["task_id"], site.registry()["entry-only"]["status"]) == ("t1", "running")


def test_a_silent_one_goes_stale_in_the_registry_alone_and_can_come_back(site):
    site.serve()
    write_status(site, "ext", {"status": "running", "type": "consolidate"}, age=16 * 60)
    before = (site.workers / "ext/status.json").read_bytes()

    assert site.wait_listed("ext", "failed")["reason"] == site.cli_json("status", "ext")["reason"] == "stale"
    assert (os.listdir(site.workers / "ext"), (site.workers / "ext/status.json").read_bytes()) == (
        ["status.json"],
        before,
    )

    write_status(site, "ext", {"status": "running", "type": "consolidate"})
    back = site.wait_listed("ext", "running")
    assert (back["reason"], back["completed_at"]) == (None, None)
    write_status(site, "ext", '{"status": "run')
    await_rescans(site)
    assert site.registry()["ext"]["status"] == "running"

    site.configure('[daemon]\nstale_after = "1s"')
    site.wait_listed("ext", "failed")
    shutil.rmtree(site.workers / "ext")
    eventually(lambda: site.registry() == {})


def test_an_entry_added_under_a_running_daemon_is_kept(site):
    site.configure(QUICK)
    site.serve()
    entry = {"worker_id": "added", "status": "running", "started_at": "2020-01-01T00:00:00Z", "by": "chat"}
    (site.workers / "registry.json").write_text(json.dumps({"version": "1.0", "workers": [entry]}, indent=2))
    site.wait_listed(site.drop("quick", "w"), "completed")
    assert [site.registry()["added"][key] for key in ("status", "reason", "by")] == ["failed", "stale", "chat"]


def test_they_neither_hide_our_newest_report_nor_hang_a_wait(site):
    site.configure(QUICK)
    site.cli("run", "quick", "--id", "ours")
    write_status(site, "abandoned", {"status": "running", "type": "quick"}, age=90 * 86400)
    write_status(
        site, "guessed", {"status": "failed", "type": "quick", "completed_at": "2099-01-01", "retried_as": "x"}
    )
    assert site.cli_json("report", "quick")["worker_id"] == "ours"
    assert site.cli_json("wait", "guessed", expect=1)["status"] == "failed"
