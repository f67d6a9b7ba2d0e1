import pytest

from keysarium_worker.sdk.testing import call_worker
from keysarium_worker.workers.health_check import worker
from tests.workers.health_check.projects import BRAIN

CHECK = "brain-state"
DELTA = {"format": "keysarium-brain", "version": 1.1, "manifest": {"created_at": "2026-04-02T08:00:00Z"}, "patch": []}


def test_the_last_export_is_the_newest_valid_one_in_either_place(fresh):
    fresh.write("keysarium-brain.json", BRAIN)
    fresh.write(".keysarium/exports/delta.json", DELTA)
    fresh.write("keysarium-brain-notes.md")

    checked = fresh.check(CHECK)

    assert (checked.troubled, checked.document["recommendations"]) == ({}, [])
    assert (checked.details["brain_exists"], checked.details["last_export"]) == (True, "2026-04-02")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{", "it is not JSON"),
        ([], 'its format is not "keysarium-brain"'),
        (BRAIN | {"version": "2.0"}, "its version is not 1.0 or 1.1"),
        (BRAIN | {"skills": None, "metadata": None}, "it lacks skills, metadata"),
        (DELTA | {"patch": None}, "it lacks skills"),
    ],
)
def test_an_invalid_export_fails_with_its_cause(fresh, content, cause):
    fresh.write("keysarium-brain.json", content)

    checked = fresh.check(CHECK)

    assert (checked.troubled, checked.details["last_export"]) == ({CHECK: "fail"}, None)
    assert cause in checked.messages[0]


def test_reward_records_are_the_json_files_with_a_reward(fresh):
    fresh.write(".keysarium/memory/bank/case/phase-0.json", {"reward": 0})
    fresh.write(".keysarium/rewards/a.json", {"reward": "0.7"})
    fresh.write(".keysarium/memory/index.json", [{"reward": 1}])
    fresh.write(".keysarium/memory/config.json", {"levels": {"reward": 1}})

    checked = fresh.check(CHECK)

    assert (checked.troubled, checked.details["brain_exists"], checked.details["reward_records"]) == ({}, False, 2)


def test_healthy_is_qualified_when_something_could_not_be_read(plain):
    plain.write(".keysarium/memory/a.json", "{")

    result = call_worker(worker, plain.root)

    assert result.verdict == "unknown"
    assert result.summary.startswith("healthy, as far as it could be checked: .keysarium/memory/a.json")
