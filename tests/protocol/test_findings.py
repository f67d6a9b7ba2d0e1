import pytest

from keysarium_worker.protocol.findings import findings_from


def finding(severity):
    return {"key": "a", "severity": severity, "message": "m"}


@pytest.mark.parametrize(
    ("document", "verdict"),
    [
        ({"findings": []}, "ok"),
        ({"findings": [finding("info")]}, "ok"),
        ({"findings": [], "unchecked": [{"key": "a/", "why": "down"}]}, "unknown"),
        ({"findings": [finding("warning")], "unchecked": ["a/"]}, "warn"),
        ({"findings": [finding("warning"), finding("emergency")], "verdict": "ok"}, "fail"),
        ({"findings": [], "verdict": "FAIL"}, "fail"),
        ({"findings": [finding("severe")]}, "unknown"),
        ({"findings": ["text", finding("critical")]}, "fail"),
    ],
)
def test_the_verdict_follows_the_findings(document, verdict):
    assert findings_from(document).verdict == verdict


def test_a_run_covers_only_what_it_checked():
    found = findings_from({"findings": [], "checked": ["a/", "b/"], "unchecked": [{"key": "b/2", "why": "down"}]})
    assert [found.covers(key) for key in ("a/1", "b/1", "b/2", "c/1")] == [True, True, False, False]
    assert findings_from({"findings": []}).covers("any")
    assert not findings_from({"findings": [], "checked": []}).covers("any")
    assert not findings_from({"findings": [finding("severe")]}).covers("any")
