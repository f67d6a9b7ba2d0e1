from tests.support.runs import Runs
from tests.support.site import shell_worker


def test_an_empty_list_says_what_was_not_checked(site):
    site.configure(shell_worker("check", "true"))
    assert "nothing was checked" in site.cli("alerts").stderr
    runs = Runs(site.root)
    runs.add(verdict="unknown")
    assert "check could not check everything; see `keysarium-worker report run-1`" in site.cli("alerts").stderr
    runs.add(verdict="ok")
    assert "note:" not in site.cli("alerts").stderr
