"""Jobs that will not end, print too much, or leave traps."""

import json
import threading

import pytest

from tests.support.faults import QUICK, await_rescans, runner_of
from tests.support.site import GATED, shell_worker
from tests.support.waiting import eventually, is_alive


@pytest.mark.parametrize("ending", ["stop", "timeout", "exit"])
def test_nothing_outlives_the_final_status(either_site, ending):
    site = either_site
    escape = "" if "KEYSARIUM_WORKER_PORTABLE" in site.env else "setsid"  # which the portable path cannot follow
    script = f"""trap '' TERM; (env -i {escape} sleep 600 & echo $! > "$STATE_DIR/pid"); {GATED}"""
    site.configure(shell_worker("deaf", script, stop_grace="200ms", timeout=2 if ending == "timeout" else 600))
    site.serve()
    job = site.wait_started(site.drop("deaf", "w"))["pid"]
    if ending != "timeout":
        (site.workers / "w/stop-requested" if ending == "stop" else site.root / "go").touch()

    status = site.wait("w")

    assert not is_alive(job) and not is_alive(int((site.state / "deaf/pid").read_text()))
    assert (status["reason"] or status["status"]) == {"stop": "stopped", "timeout": "timeout", "exit": "completed"}[
        ending
    ]


def test_a_child_gets_the_grace_even_when_the_job_leaves_at_once(site):
    site.write("child.sh", f"""trap 'sleep 0.3; touch "$OUTPUT_DIR/output/saved"; exit' TERM\n{GATED}""")
    site.configure(shell_worker("parent", "sh child.sh & wait", stop_grace=600))
    site.serve()
    site.wait_started(site.drop("parent", "w"))
    (site.workers / "w/stop-requested").touch()
    assert site.wait("w")["status"] == "stopped"
    assert site.output("w", "saved").exists()


def test_a_silent_job_outlasts_stale_after(site):
    site.configure('[daemon]\nstale_after = "100ms"', shell_worker("slow", GATED))
    site.serve()
    site.wait_started(site.drop("slow", "w"))
    await_rescans(site)
    site.kill_daemon()
    site.serve()
    assert site.registry()["w"]["status"] == site.cli_json("status", "w")["status"] == "running"
    site.write("go", "")
    assert (site.wait_listed("w", "completed")["reason"], site.starts("w")) == (None, 1)


def test_a_flood_of_output_is_capped_with_its_head_and_tail(site):
    flood = "head -c 50000000 /dev/zero | tr '\\0' '\\377'"
    site.configure(shell_worker("loud", f"echo first; {GATED.partition('; exit')[0]}; {flood}; {flood} >&2; echo last"))
    site.serve()
    runner = runner_of(site.wait_started(site.drop("loud", "w")))
    sizes = [runner.memory_info().rss]
    site.write("go", "")

    eventually(lambda: sizes.append(runner.memory_info().rss) or site.status("w")["status"] == "completed", 120)

    log = (site.workers / "w/worker.log").read_bytes()
    assert log.startswith(b"first\n\xff") and log.endswith(b"\xfflast\n") and len(log) <= 4 << 20
    left_out = int(log.split(b"[keysarium-worker: ")[1].split()[0])
    assert log.count(b"\xff") + left_out == 100_000_000
    assert max(sizes) - sizes[0] < 20 << 20


def test_traps_in_a_jobs_files_are_harmless(site):
    secret = site.write("secret.json", '{"progress": {"phase": "secret"}, "summary": "secret", "findings": []}')
    traps = {
        "link": f'ln -s {secret} "$F"',
        "fifo": 'mkfifo "$F"',
        "huge": 'truncate -s 1G "$F"',
        "folder": 'mkdir "$F"',
        "junk": """echo '{"progress": [], "findings": 1, "phases": 3, "summary": {}}' > "$F" """,
        "deep": """python3 -c 'print("[" * 9000)' > "$F" """,
    }
    script = 'for F in "$PROGRESS_FILE" "$OUTPUT_DIR/output/findings.json"; do {}; done; mkdir -p "$TMPDIR/a/b"; '
    script += f'ln -s {site.root} "$TMPDIR/a/root"; chmod 0 "$TMPDIR/a/b" "$TMPDIR/a"'
    site.configure(*(shell_worker(name, script.format(trap)) for name, trap in traps.items()))
    site.serve()

    for name in traps:
        status = site.run(name, name)
        assert (status["status"], status["verdict"]) == ("completed", "unknown"), name
        assert "findings.json cannot be used" in status["summary"]
        assert not (site.workers / name / "job").exists()
    assert secret.exists()
    assert "secret" not in site.cli("report", "link").stdout


def test_a_report_cannot_lead_out_of_the_workers_folder(site):
    site.write("secret.md", "hidden words")
    findings = """echo '{"findings": [], "report": "%s"}' > "$OUTPUT_DIR/output/findings.json" """
    site.configure(
        shell_worker("dots", findings % "../../../../secret.md"),
        shell_worker("link", f'ln -s "$PWD" "$OUTPUT_DIR/output/d"; {findings % "d/secret.md"}'),
    )
    for name in ("dots", "link"):
        assert site.cli("run", name).stdout == "no problems found\n"


def test_a_reader_never_sees_half_a_file(site):
    site.configure(QUICK)
    site.serve()
    faults, reads, is_over = [], [0], threading.Event()

    def read_everything():
        while not is_over.is_set():
            for path in (
                site.workers / "registry.json",
                *(site.workers / name / "status.json" for name in site.folders()),
            ):
                try:
                    reads[0] += bool(json.loads(path.read_bytes()))
                except (OSError, ValueError) as error:
                    faults.append(error)

    (reader := threading.Thread(target=read_everything)).start()
    try:
        for worker_id in [site.drop("quick", f"w{number}") for number in range(60)]:
            site.wait(worker_id)
    finally:
        is_over.set()
        reader.join()
    assert faults == [] and reads[0] > 60


def test_ever_new_progress_keys_do_not_swell_the_status(site):
    site.write(
        "jobs.py",
        """
        import json, os, time
        def chatter():
            status = f"{os.environ['OUTPUT_DIR']}/status.json"
            for step in range(4):
                with open(os.environ["PROGRESS_FILE"], "w") as file:
                    json.dump({"progress": {"phase": str(step)} | {f"{step}-{n}": n for n in range(19)}}, file)
                while json.load(open(status))["progress"]["phase"] != str(step):
                    time.sleep(0.01)
        """,
    )
    site.configure('[workers.chatter]\npython = "jobs:chatter"')
    assert len(site.cli_json("run", "chatter")["progress"]) == 20


def test_a_type_that_cannot_start_fails_and_holds_up_no_other(site):
    site.configure(QUICK, shell_worker("blocked", "true"))
    site.write(".keysarium/worker-state/blocked", "a file where its folder should be")
    site.serve()
    blocked = [site.drop("blocked", f"b{number}") for number in range(8)]
    assert site.run("quick")["status"] == "completed"
    assert {site.wait(name)["error"] for name in blocked} == {f"the runner failed: File exists: {site.state}/blocked"}
