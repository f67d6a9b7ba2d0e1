import json

import pytest

from tests.workers.health_check.projects import DAY, REGISTRY

CHECK = "worker-system"


@pytest.mark.parametrize(
    ("status", "age", "is_listed", "found"),
    [
        ("running", 10 * 60, True, []),
        ("running", 16 * 60, True, ["stale"]),
        ("completed", 16 * 60, True, []),
        ("running", 0, False, []),
        ("running", 10 * 60, False, ["orphan"]),
        ("completed", 3600, False, ["orphan"]),
        ("completed", 2 * DAY, False, []),
        ("running", 2 * DAY, False, ["stale"]),  # the daemon stops listing it, too
    ],
)
def test_stale_and_orphaned_workers(plain, status, age, is_listed, found):
    plain.external_worker("w", status, age)
    plain.register(*["w"] * is_listed)

    checked = plain.check(CHECK)

    assert list(checked.severities) == [f"workers/{kind}/w" for kind in found]
    assert (checked.details["stale"], checked.details["orphaned"]) == ("stale" in found, "orphan" in found)
    assert checked.details["total_entries"] == is_listed


@pytest.mark.parametrize(("age", "stale"), [(60, []), (3600, ["w"])])
def test_a_worker_of_ours_that_was_left_running_goes_stale(plain, age, stale):
    plain.write(".keysarium/workers/w/.record", "{}")
    plain.external_worker("w", "running", age)

    assert plain.check(CHECK).details["stale_workers"] == stale


def test_a_folder_with_no_status_and_an_entry_with_no_folder(plain):
    plain.write(".keysarium/workers/junk/output/a.md")
    plain.age(".keysarium/workers/junk", 2 * DAY)
    plain.write(REGISTRY, {"active_workers": [{"id": "ghost", "status": "running", "started_at": "2020-01-01"}]})

    assert list(plain.check(CHECK).severities) == ["workers/stale/ghost", "workers/orphan/junk"]


def test_a_missing_registry_passes_and_disk_use_leaves_out_what_is_linked(plain):
    plain.write(".keysarium/workers/w/output/a.bin", bytes(5000))
    plain.age(".keysarium/workers/w", 3600)
    (plain / ".keysarium/workers/w/big").symlink_to(plain.write("big/b.bin", bytes(50_000)).parent)

    checked = plain.check(CHECK)

    assert checked.troubled == {}
    assert 5000 <= checked.details["disk_bytes"] < 6000


def test_a_registry_that_was_rebuilt_before_the_check_still_fails_it_once(site):
    def verdict(check):
        return json.loads(site.cli("run", "health-check", "-p", f"checks={check}", "--json").stdout)["verdict"]

    site.write(REGISTRY, "{")

    assert [verdict("brain-state"), verdict(CHECK), verdict(CHECK)] == ["ok", "fail", "ok"]
