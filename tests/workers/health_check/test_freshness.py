import pytest

from keysarium_worker.workers.health_check.options import RESEARCH_FILES
from tests.workers.health_check.projects import DAY

CHECK = "data-freshness"


def test_an_incomplete_research_says_what_it_lacks_and_goes_stale(fresh):
    for slug, days in (("done", 90), ("recent", 29), ("old", 31), ("resumed", 31)):
        fresh.research(slug, RESEARCH_FILES if slug == "done" else RESEARCH_FILES[:-1])
        fresh.age(f"researches/{slug}", days * DAY)
    fresh.write("researches/resumed/notes/today.md")

    checked = fresh.check(CHECK)

    counts = [checked.details[key] for key in ("total_researches", "completed", "incomplete", "stale", "harvest_stale")]
    assert (counts, checked.details["stale_researches"]) == ([4, 1, 3, 1, False], ["old"])
    lacks = "lacks diagrams/process-to-be.mermaid"
    assert checked.messages == [f"is stale (untouched for 31d) and {lacks}", lacks, lacks]


def test_the_required_files_and_the_age_are_settings(fresh):
    fresh.research("done", ["notes/a.md"])
    (fresh / "researches/empty").mkdir()
    fresh.age("researches", 2 * DAY)

    details = fresh.check(CHECK, research_files=["notes\\a.md"], research_stale_after="1d").details

    assert (details["completed_researches"], details["stale_researches"]) == (["done"], ["empty"])


@pytest.mark.parametrize(("minutes", "is_stale"), [(55, False), (65, True)])
def test_the_harvest_may_be_an_hour_older_than_a_complete_research(fresh, minutes, is_stale):
    fresh.research("done")
    fresh.age("TOOLKIT_HARVEST.md", minutes * 60)

    assert fresh.check(CHECK).details["harvest_stale"] == is_stale


def test_only_required_files_of_complete_researches_outdate_the_harvest(fresh):
    fresh.research("done")
    fresh.age("researches", 3 * DAY)
    fresh.age("TOOLKIT_HARVEST.md", 2 * DAY)
    fresh.write("researches/done/notes.md")
    fresh.research("begun", RESEARCH_FILES[:1])

    assert list(fresh.check(CHECK).severities) == ["freshness/research/begun"]


def test_no_harvest_is_needed_before_a_research_is_complete(fresh):
    (fresh / "TOOLKIT_HARVEST.md").unlink()

    assert fresh.check(CHECK).troubled == {}
