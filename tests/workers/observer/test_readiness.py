import os
import time

import pytest

from keysarium_worker.daemon.readiness import Readiness
from keysarium_worker.protocol.paths import Project


@pytest.mark.parametrize(
    ("content", "age", "is_followed", "limits"),
    [
        ('{"mode": "maintenance"}', 0, True, [1, 1, 4]),
        ('{"mode": "recovery"}', 23 * 3600, True, [1, 1, 4]),
        ('{"mode": "recovery"}', 0, False, [1, 3, 8]),
        ('{"mode": "recovery"}', 25 * 3600, True, [1, 3, 8]),
        ('{"mode": "recovery"}', -25 * 3600, True, [1, 3, 8]),
        *((content, 0, True, [1, 3, 8]) for content in ('{"mode": "full"}', '{"mode": null}', '{"mode', "[]", "{}")),
    ],
)
def test_which_reports_the_daemon_acts_on(project, content, age, is_followed, limits):
    os.utime(project.write(".keysarium/observer/latest.json", content), (0, time.time() - age))
    readiness = Readiness(Project(project.root))
    readiness.refresh(is_followed)
    assert [readiness.limit(count) for count in (1, 3, 8)] == limits
