"""The observer: how its time grows with the number of probes, and that hanging ones cannot hold it."""

import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from benchmarks.rows import Row, interleaved, ratio_row
from tests.support.servers import HOST, silent_port, web_server


def _project(folder: Path, url: str, count: int) -> Path:
    (folder / ".keysarium").mkdir(parents=True)
    tables = (f'[[workers.observer.probes]]\nname = "p{n}"\ntype = "http"\nurl = "{url}"\n' for n in range(count))
    (folder / ".keysarium/worker.toml").write_text("".join(tables))
    return folder


def _run(project: Path, state: str) -> tuple[float, float]:
    """The seconds of the whole command, and of its probing alone."""
    command = [sys.executable, "-P", "-m", "keysarium_worker", "--project", str(project), "run", "observer", "--json"]
    began = time.perf_counter()
    status = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    seconds = time.perf_counter() - began
    report = json.loads((project / ".keysarium/observer/latest.json").read_bytes())
    if {probe["state"] for probe in report["probes"]} != {state}:
        raise RuntimeError(f"not every probe is {state}: {status['summary']}")
    return seconds, status["phases"]["probing"]


def measure(scratch: Path) -> list[Row]:
    with web_server({"/": (200, "ok")}) as web:
        many, few = (_project(scratch / str(count), web.url, count) for count in (500, 50))
        large, small = interleaved(3, lambda: _run(many, "up"), lambda: _run(few, "up"))
    with silent_port() as port:
        hanging, _ = _run(_project(scratch / "hanging", f"http://{HOST}:{port}", 40), "down")
    return [
        *(
            ratio_row(
                f"observer: 500 probes against 50, {what}",
                *(median(run[at] for run in runs) for runs in (large, small)),
                12,
            )
            for at, what in enumerate(("whole command", "probing alone"))
        ),
        Row("observer: 40 hanging probes, whole command", f"{hanging:.1f} s", "≤ 15 s", hanging <= 15),
    ]
