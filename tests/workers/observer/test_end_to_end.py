"""The observer as users run it: through the command line or the daemon, and confined."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from tests.support.servers import HOST, closed_port, redis_server, silent_port
from tests.support.site import GATED, shell_worker
from tests.support.waiting import eventually

EXAMPLE = Path(__file__).parents[3] / "examples/observer"


def observe(site, **options):
    status = site.cli_json("run", "observer", **options)
    return json.loads(site.output(status["worker_id"], "observer-report.json").read_text())


def alerts(report):
    return {alert["key"]: alert["severity"] for alert in report["alerts"]}


def probe(name, **keys):
    lines = (f"{key} = {json.dumps(value)}" for key, value in {"name": name, **keys}.items())
    return "\n".join(["[[workers.observer.probes]]", *lines])


def test_the_example_as_its_gateway_stops_and_starts(site):
    def start_gateway(port):
        gateway = site.spawn(port, command=[sys.executable, "gateway.py"], stdout=subprocess.PIPE)
        return gateway, int(gateway.stdout.readline().split()[-1])

    shutil.copytree(
        EXAMPLE,
        site.root,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns("state", "worker?", "worker-*", "observer"),
    )
    gateway, port = start_gateway(0)
    config = (site.root / ".keysarium/worker.toml").read_text().replace(":3300/", f":{port}/")
    assert "3300/" not in config.replace(f":{port}/", "")
    site.configure(config, "[workers.observer.thresholds]\nbreaker_threshold = 2")
    site.cli("run", "pipeline")
    healthy = observe(site)
    assert (healthy["score"], healthy["mode"]) == (100, "full"), healthy
    assert healthy["metrics"]["sources"]["pipeline"]["packages"] == 2

    gateway.kill()
    gateway.wait()
    assert alerts(observe(site))["probe/gateway/down"] == "warning"
    down = observe(site)
    assert (down["score"], down["breakers"]["probe/gateway"], down["verdict"]) == (78.6, "open", "fail")
    assert {key: level for key, level in alerts(down).items() if "probe/" in key} == {"probe/gateway/down": "critical"}

    start_gateway(port)
    mended = observe(site)
    assert (mended["score"], mended["breakers"]["probe/gateway"]) == (100, "closed")
    assert json.loads((site.root / ".keysarium/observer/latest.json").read_text()) == mended


def test_forty_hanging_probes_give_a_full_report_in_15_seconds(site):
    with silent_port() as port:
        kinds = [
            {"type": "http", "url": f"http://{HOST}:{port}"},
            {"type": "websocket", "host": HOST, "port": port},
            {"type": "connection", "url_env": "DB"},
            {"type": "command", "command": ["sleep", "1000"]},
        ]
        site.configure(*(probe(f"p{n}", **kinds[n % 4]) for n in range(40)), probe("last", type="file", path="."))
        site.write("README.md", "hello")
        status = site.cli_json("run", "observer", env={"DB": f"postgres://{HOST}:{port}"})
    report = json.loads(site.output(status["worker_id"], "observer-report.json").read_text())
    assert [each["state"] for each in report["probes"]] == ["down"] * 40 + ["up"]
    assert report["components"]["docs"] == 100 and sum(status["phases"].values()) < 15
    assert site.processes() == []


def test_types_that_do_not_load_wrong_probes_and_passwords(site):
    site.write("broken.py", "import gone")
    site.write("configs/resource-policies.yaml", "costBudgets: {dailyTotal: 20}")
    with redis_server(password="hunter22") as redis, closed_port() as port:
        site.configure(
            '[workers.mine]\npython = "broken:worker"',
            probe("cache", type="connection", url_env="CACHE"),
            probe("redis", type="process", match=f"{HOST}:{redis.port}"),
            probe("web", type="http", url=f"http://me:hunter22@{HOST}:{port}/?key=hunter22"),
            probe("loud", type="command", command=["sh", "-c", "echo $CACHE; false"]),
            probe("typo", type="http", url=f"htp://me:hunter22@{HOST}"),
        )
        report = observe(site, env={"CACHE": redis.url})
    assert [each["state"] for each in report["probes"]] == ["up", "up", "down", "down", "wrong"]
    assert (alerts(report)["type/mine"], report["components"]["config_sync"]) == ("critical", 50)
    doctor = site.cli("doctor", expect=None).stdout
    assert "daily_budget_usd 20" in doctor and "probes[5].url" in doctor and "hunter22" not in doctor
    written = [path for path in (site.root / ".keysarium").rglob("*") if path.is_file() and path.name != "worker.toml"]
    assert written and not [path for path in written if b"hunter22" in path.read_bytes()]


def test_the_daemon_follows_readiness(site):
    def running():
        return {status["worker_id"] for status in site.statuses() if status["status"] == "running"}

    site.configure(
        "[daemon]\nfollow_readiness = true\nmax_concurrent = 4",
        shell_worker("job", GATED),
        shell_worker("mend", "touch a/up", repair=True, writable=["a/"]),
        probe("a", type="file", path="a/up"),
        probe("b", type="file", path="b"),
        probe("c", type="file", path="b", criticality="critical"),
    )
    site.serve()
    assert "(recovery)" in site.run("observer", "first")["summary"]
    eventually(lambda: "readiness changed" in site.log())
    for n in range(4):
        site.wait(site.drop("job", f"job{n}"), "queued")
    assert site.run("mend", "mend")["status"] == "completed" and running() == set()

    assert "(maintenance)" in site.run("observer", "second")["summary"]
    eventually(lambda: len(running()) == 2)
    site.wait(site.drop("job", "job4"), "queued")
    assert len(running()) == 2

    os.utime(site.root / ".keysarium/observer/latest.json", (0, time.time() - 25 * 3600))
    eventually(lambda: len(running()) == 4)
