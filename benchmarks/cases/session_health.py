"""session-health must not care how long a transcript is, and must grow no faster than the number of sessions."""

import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

from benchmarks.rows import Row, ratio_row
from keysarium_worker.sdk.testing import call_worker
from keysarium_worker.workers.session_health import worker
from tests.workers.session_health.fake_opencode import NOW, FakeOpenCode
from tests.workers.session_health.transcripts import lines_of, says, user, uses, write_transcript

MB = 1_000_000
Check = Callable[[], None]


def measure(scratch: Path) -> list[Row]:
    # The worker is called in this process, so that the cost of starting Python flatters no ratio.
    long, short = (_one_transcript(scratch / f"{size}-mb", size * MB) for size in (500, 5))
    rows = [
        ratio_row("session-health: time, 500 MB transcript against 5 MB", *_best_times(long, short, 30), 2),
        ratio_row("session-health: peak allocation, 500 MB against 5 MB", _peak_mb(long), _peak_mb(short), 2, "MB"),
    ]
    many, few = (_transcripts(scratch / f"{count}-sessions", count) for count in (1000, 100))
    rows.append(ratio_row("session-health: 1,000 transcripts against 100", *_best_times(many, few, 5), 12))
    with FakeOpenCode(1) as large, FakeOpenCode(1) as small:
        many, few = _served(scratch / "large", large, 1000), _served(scratch / "small", small, 100)
        rows.append(ratio_row("session-health: 1,000 OpenCode sessions against 100", *_best_times(many, few, 3), 12))
    return rows


def _check(project: Path, finished: int, **settings: str) -> Check:
    project.mkdir()

    def run() -> None:
        result = call_worker(worker, project, params={"collected_at_ms": NOW}, settings=settings)
        if result.metrics["finished"] != finished or result.unchecked:
            raise RuntimeError(f"expected {finished} finished sessions, but: {result.summary}")

    return run


def _work(steps: int) -> bytes:
    return lines_of(*(uses(f"cat part{number}.py", f"line {number}\n" * 200) for number in range(steps)))


def _one_transcript(project: Path, size: int) -> Check:
    """One turn from end to end, so that no prompt ends the reading early."""
    work = _work(100)
    with open(write_transcript(project, "s", user("Go.")), "ab") as file:
        while file.tell() < size:
            file.write(work)
        file.write(lines_of(says("Done.")))
    return _check(project, 1)


def _transcripts(project: Path, count: int) -> Check:
    content = lines_of(user("Go."), _work(12), says("All tests pass. Done."))
    for number in range(count):
        write_transcript(project, f"s{number}", content)
    return _check(project, count)


def _served(project: Path, server: FakeOpenCode, count: int) -> Check:
    steps = [server.step("Reading.", f"cat part{number}.py", f"line {number}\n" * 200) for number in range(9)]
    for number in range(count):
        server.add(f"ses_{number}", *steps, server.step("Done."), directory=f"/srv/{number % 5}")
    return _check(project, count, opencode_url=server.url)


def _best_times(one: Check, other: Check, rounds: int) -> tuple[float, float]:
    times = [(_seconds(one), _seconds(other)) for _ in range(rounds)]
    return min(pair[0] for pair in times), min(pair[1] for pair in times)


def _seconds(check: Check) -> float:
    began = time.perf_counter()
    check()
    return time.perf_counter() - began


def _peak_mb(check: Check) -> float:
    tracemalloc.start()
    check()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / MB
