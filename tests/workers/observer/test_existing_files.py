import pytest

from keysarium_worker.workers.observer import worker
from tests.support.servers import HOST, redis_server, web_server

READINESS, POLICIES = "configs/app-readiness.yaml", "configs/resource-policies.yaml"
PROBES = """
    version: !Semver 1.0
    common: &common {{type: http, method: GET, interval: 0, owner: nobody}}
    probes:
      - <<: *common
        name: gateway
        url: {url}/api/health
        expectedStatus: 200
        expectedBody: {{contains: fine}}
        maxLatencyMs: "20000"
        criticality: Critical
      - {{<<: *common, name: wants more, url: "{url}/api/health", expectedBody: {{contains: perfect}}}}
      - {{name: slow, type: http, url: "{url}", maxLatencyMs: fast}}
      - {{name: shell, type: command, command: [touch, hit]}}
    scoring:
      thresholds: {{buildAggressively: 95, normalOperation: "80", maintenanceMode: 60%}}
    alerts:
      - when: the gateway is down for long
"""
LIMITS = """
    localResourceThresholds:
      CPU: {softPercent: 5, hardPercent: 9}
      RAM: {softPercent: 8, hardPercent: 900}
    costBudgets: {dailyTotal: $20, alertThresholds: {warningPercent: 50}}
    circuitBreaker:
      failureThreshold: 3
      resetTimeoutMs: 60000
      monitoredEndpoints: [{name: fragile, failureThreshold: 1}, {name: other}]
"""


@pytest.fixture
def web():
    with web_server({"/api/health": (200, "all fine")}) as server:
        yield server


def explain(project, **settings):
    return worker.explain(project.root, worker.check_settings(settings, "observer"))


def test_their_probes_contact_nothing_until_they_are_imported(project, web):
    project.write(READINESS, PROBES.format(url=web.url))
    assert project.observe()["probes"] == [] and project.found == {"setting/import_probes": "info"}
    assert explain(project)[:2] == [
        f"{READINESS}: readiness_full 95, readiness_normal 80, readiness_maintenance 60",
        f"{READINESS}: probes (off until import_probes) gateway (http, critical), wants more (http, medium)",
    ]
    assert len(explain(project, import_probes=True)) == 4 and web.requests == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_imported_probes(project, web, encoding):
    project.write(READINESS, PROBES.format(url=web.url).replace("\n", "\r\n").encode(encoding))
    report = project.observe(import_probes=True)
    assert [probe["state"] for probe in report["probes"]] == ["up", "down", "wrong", "wrong"]
    assert project.messages["probe/slow/wrong"].startswith(f"{READINESS}: probes[3].maxLatencyMs: expected a duration")
    assert project.messages["probe/shell/wrong"].startswith(f"{READINESS}: probes[4].type: expected 'http'")
    assert (report["components"]["infrastructure"], report["score"], report["mode"]) == (75, 86.4, "normal")
    assert not (project.root / "hit").exists()


def test_a_connection_and_a_probe_that_worker_toml_replaces(project, monkeypatch):
    project.write(READINESS, "probes: [{name: db, type: connection, connectionVar: DB}, {name: own, type: odd}]")
    with redis_server(password="hunter22") as server:
        monkeypatch.setenv("DB", server.url)
        own = {"name": "own", "type": "tcp", "host": HOST, "port": server.port}
        probes = project.observe(import_probes=True, probes=[own])["probes"]
    assert [(probe["type"], probe["ok"]) for probe in probes] == [("tcp", True), ("connection", True)]


def test_thresholds_say_where_they_came_from(project):
    project.write(POLICIES, LIMITS)
    gone = [{"name": name, "type": "file", "path": "gone"} for name in ("fragile", "other")]
    report = project.observe(thresholds={"cpu_critical": 50}, probes=gone)
    taken = {name: (each["value"], each["source"]) for name, each in report["thresholds"].items()}
    assert (taken["cpu_warning"], taken["cpu_critical"]) == ((5, POLICIES), (50, "worker.toml"))
    assert (taken["ram_critical"], taken["breaker_cooldown"]) == ((85, "default"), (60, POLICIES))
    assert (taken["daily_budget_usd"], taken["cost_warning"]) == ((20, POLICIES), (50, POLICIES))
    assert project.found["resource/cpu"] == project.found["resource/ram"] == "warning"
    assert f"setting/{POLICIES}/localResourceThresholds.RAM.hardPercent" in project.found
    assert report["breakers"] == {"probe/fragile": "open", "probe/other": "closed"}
    assert "resource-policies.yaml, worker.toml" in project.result.report


@pytest.mark.parametrize("text", ["", "other: {keys: 1}", "localResourceThresholds: [a]\nscoring: soon"])
def test_files_that_hold_nothing_for_us(project, text):
    project.write(POLICIES, text)
    project.write(READINESS, text)
    report = project.observe(import_probes=True)
    assert {each["source"] for each in report["thresholds"].values()} == {"default"}
    assert project.result.verdict == "ok" and explain(project)[1] == f"{POLICIES}: no thresholds"


def test_probes_of_a_broken_file_are_unchecked(project):
    project.write(READINESS, "probes: &all [*all]")
    project.observe(import_probes=True)
    assert "expands without end" in project.unchecked["probe/"] and f"config/{READINESS}" in project.found


def test_modes_out_of_order_are_refused(project):
    report = project.observe(thresholds={"readiness_normal": 40})
    assert report["thresholds"]["readiness_normal"] == {"value": 70, "source": "default"}
    assert project.found == {"setting/worker.toml/thresholds": "warning"}


def test_doctor_is_told_how_grave_each_mistake_is(project):
    project.write(READINESS, "probes: [{name: theirs, type: ftp}]")
    project.write(POLICIES, "costBudgets: {dailyTotal: lots}")

    def levels(**settings):
        return [line.partition(": ")[0] for line in explain(project, probes=[{"name": "ours"}], **settings)[2:]]

    assert levels() == ["error", "warning", "warning"]
    assert levels(import_probes=True) == ["error", "error", "warning"]
    project.write(POLICIES, "a: [")
    assert explain(project)[-1].startswith(f"warning: {POLICIES} is not used")


def test_a_wrong_probe_is_unchecked_but_not_listed_as_such_beside_its_finding(project):
    project.observe(probes=[{"name": "ours"}])
    assert "probe/ours/" in project.unchecked and "Not checked" not in project.result.report
