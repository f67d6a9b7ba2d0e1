"""health-check takes time in proportion to the project."""

import hashlib
import json
import time
from pathlib import Path

from benchmarks.rows import Row, ratio_row
from keysarium_worker.sdk.testing import call_worker
from keysarium_worker.workers.health_check import worker
from keysarium_worker.workers.health_check.options import RESEARCH_FILES

ROUNDS = 7
PROSE = "A line of about the length that a skill or a research has.\n" * 100


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def build(root: Path, size: int) -> Path:
    """One skill in ten overclaims, and one research in ten is incomplete. Each research has a chain of 7 records."""
    chain, previous = [], "0" * 64
    for number, name in enumerate(RESEARCH_FILES[:7]):
        digest = hashlib.sha256((PROSE + previous).encode()).hexdigest()
        hashes = {"hash": f"sha256:{digest}", "previous_hash": f"sha256:{previous}"}
        chain.append({"sequence": number, "artifact": name, "timestamp": "2026-03-01T10:00:00Z", **hashes})
        previous = digest
    for number in range(size):
        skill, research = root / f".claude/skills/skill-{number}", root / f"researches/case-{number}"
        write(skill / "SKILL.md", f"---\nname: s\ndescription: >\n  Folded\n  text.\ntrust_tier: 1\n---\n{PROSE}")
        if number % 10:
            write(skill / "references/notes.md", PROSE)
        for name in RESEARCH_FILES if number % 10 else RESEARCH_FILES[:7]:
            write(research / name, PROSE)
        write(research / ".witness-chain.json", json.dumps({"research_slug": research.name, "chain": chain}))
    write(root / ".keysarium.json", json.dumps({"files": []}))
    write(root / "TOOLKIT_HARVEST.md", PROSE)
    return root


def seconds_for(root: Path, size: int) -> float:
    began = time.perf_counter()
    result = call_worker(worker, root)
    seconds = time.perf_counter() - began
    verified = f"{size * 7:,} of {size * 7:,} records verified"
    if len(result.findings) != size // 5 or verified not in (result.report or ""):
        raise RuntimeError(f"the check gave a wrong result: {result.summary}")
    return seconds


def measure(scratch: Path) -> list[Row]:
    """In this process, since a fixed cost of starting would flatter the ratio."""
    projects = {size: build(scratch / str(size), size) for size in (100, 1000)}
    rounds = [[seconds_for(root, size) for size, root in projects.items()] for _ in range(ROUNDS)]
    small, large = map(min, zip(*rounds, strict=True))
    return [ratio_row("health-check: 1,000 skills and researches against 100", large, small, at_most=12)]
