"""Which agents a scope means, how those past the list's end are reached, and what a run may clear."""

import unicodedata

import pytest

from keysarium_worker.protocol.findings import Findings
from tests.workers.agent_health.outcomes import issues_of, unknown_of
from tests.workers.agent_health.replay import text_result
from tests.workers.agent_health.scenarios import sound_agents

FAILED = text_result("timeout expired", is_error=True)
BIG = [f"Bulk {number:03}" for number in range(450)] + ["Zeta 100%_\\", "Zeta Twin", "Zeta Twin"]


def inspected(site):
    return [arguments["agent_id"] for tool, arguments in site.studio.calls if tool == "as_list_knowledge_bases"]


def covers(result, key):
    return Findings(checked=result.checked, unchecked=result.unchecked).covers(key)


def test_an_id_then_an_exact_name_then_one_substring(fleet):
    fleet.check({"scope": "ag_triage2, Hook Writer,TREND intel,ag_hook"}, scope=["Score"])
    assert inspected(fleet) == ["ag_triage2", "ag_hook", "ag_trend"]


def test_accents_match_however_they_are_encoded(serve):
    site = serve(sound_agents(["Tržište Agent"]))
    assert site.check(scope=[unicodedata.normalize("NFD", "TRŽIŠTE")]).verdict == "ok"


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("hook", "ambiguous: it matches Hook Writer (ag_hook), Hook Writer Pro (ag_hookpro)"),
        ("Support Triage", "ambiguous: it matches Support Triage (ag_triage2), Support Triage (ag_triage1)"),
        ("score_analyzer", "not found; the nearest: Score Analyzer (ag_score)"),
        ("zzz", "not found; the server has Blank Prompt Bot (ag_blank), "),
    ],
)
def test_a_missing_or_ambiguous_name_is_reported_with_candidates(fleet, entry, words):
    result = fleet.check({"scope": [entry]})
    assert unknown_of(result.json("agent-health.json")) == [("B", entry), ("C", entry)]
    assert f"[B, C] {entry}\n  {words}" in result.report
    assert (result.score, inspected(fleet)) == (None, [])


def test_one_missing_name_keeps_a_run_from_being_healthy(healthy):
    result = healthy.check({"scope": ["Hook Writer", "Nobody"]})
    assert (result.summary, result.verdict) == ("100/100 INCOMPLETE: 1 unknown", "unknown")


def test_agents_past_the_end_of_the_list_are_found_in_few_calls(serve):
    site = serve(sound_agents(BIG))
    health = site.health({"scope": ["ag_449", "Zeta 100%"]})
    assert [issue["description"] for issue in health["issues"]] == ["2 agents have this name: ag_451, ag_452."]
    assert (health["unknown"], health["total_checks"]) == ([], 453 + 453 + 4 + 452)
    assert inspected(site) == ["ag_449", "ag_450"]
    assert sum(tool == "as_list_agents" for tool, _ in site.studio.calls) == 5


def test_a_failed_search_says_what_was_not_seen(serve):
    site = serve(sound_agents(BIG))
    site.studio.fault = lambda _, arguments: "search" in arguments and FAILED
    health = site.health({"scope": ["Bulk 007", "Zeta Twin"]})
    assert unknown_of(health) == [("B", "Zeta Twin"), ("C", "Zeta Twin"), ("F", None)]
    assert all("253 of 453 agents could not be listed" in each["error"] for each in health["unknown"])
    assert (health["status"], health["total_checks"]) == ("INCOMPLETE", 453 + 453 + 2 + 200)


def test_without_the_diagnosis_a_full_list_is_not_taken_for_all(serve):
    site = serve(sound_agents([*BIG, "Zeta 100 and more"]))
    site.answer("as_diagnose_models", FAILED)
    health = site.health({"scope": ["Zeta 100%_\\"]})
    assert (unknown_of(health), inspected(site)) == ([("A", None), ("F", None)], ["ag_450"])
    assert site.studio.calls[3][1]["search"] == r"Zeta 100\%\_\\"


def test_more_agents_of_one_name_than_a_list_holds(serve):
    health = serve(sound_agents(["A"] + ["Untitled"] * 205)).health({"scope": "ag_0"})
    assert issues_of(health, "F")[0]["description"].startswith("At least 200 agents have this name")
    assert health["unknown"][0]["error"].startswith("5 of 206 agents could not be listed")


def test_a_narrowed_run_does_not_speak_for_other_agents(fleet):
    whole = fleet.check()
    narrowed = fleet.check({"scope": "ag_hook"})
    beyond = {finding.key for finding in whole.findings} - {finding.key for finding in narrowed.findings}
    assert len(beyond) == 6
    assert not any(covers(narrowed, key) for key in [*beyond, "embeddings/ag_hookpro/kb_hookpro"])
    assert all(covers(narrowed, finding.key) for finding in narrowed.findings)


def test_the_configured_scope_does_not_speak_for_an_agent_that_only_a_param_named(fleet):
    fleet.check({"scope": "ag_hookpro"})
    assert not covers(fleet.check(), "embeddings/ag_hookpro/kb_hookpro")


def test_an_agent_that_left_the_server_or_the_configured_scope_is_cleared(fleet):
    fleet.check(scope=["ag_hook", "ag_score", "ag_market", "ag_trend"])
    fleet.check({"scope": ["ag_hookpro", "ag_score"]})
    fleet.scenario["agents"] = [agent for agent in fleet.scenario["agents"] if agent["id"] != "ag_hookpro"]
    misspelt = fleet.check(scope=["ag_trend", "Scroe Analyzer"])
    assert covers(misspelt, "embeddings/ag_hookpro/kb_hookpro")
    assert not covers(misspelt, "embeddings/ag_score/kb_score")
    assert covers(fleet.check(scope=["ag_trend"]), "embeddings/ag_score/kb_score")


def test_a_failed_call_clears_nothing(fleet):
    before = fleet.check()
    fleet.answer("as_list_knowledge_bases", FAILED, agent_id="ag_score")
    after = fleet.check()
    assert [each.key for each in before.findings if not covers(after, each.key)] == ["embeddings/ag_score/kb_score"]
    fleet.scenario["error"] = "no database"
    down = fleet.check()
    assert not any(covers(down, finding.key) for finding in before.findings)


def test_damaged_state_is_kept_aside(healthy):
    healthy.check()
    (state,) = healthy.project.rglob("inspected.json")
    state.write_text('{"version": 1, "agents": 7}')
    assert healthy.check().verdict == "ok"
    assert len(list(state.parent.glob("*inspected.json*"))) == 2
