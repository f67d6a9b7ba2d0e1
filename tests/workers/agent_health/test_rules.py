"""Cases that the recorded default scope does not have."""

from collections import Counter

import pytest

from keysarium_worker.workers.agent_health.health import Dimension, Health
from tests.workers.agent_health.outcomes import issues_of, patch, unknown_of
from tests.workers.agent_health.scenarios import diagnosis, sound_agents


@pytest.mark.parametrize(
    ("checks", "issues", "score", "status", "with_unknown"),
    [
        (100, 10, 90, "HEALTHY", "INCOMPLETE"),
        (100, 11, 89, "DEGRADED", "DEGRADED"),
        (100, 30, 70, "DEGRADED", "DEGRADED"),
        (100, 31, 69, "AT RISK", "AT RISK"),
        (100, 50, 50, "AT RISK", "AT RISK"),
        (100, 51, 49, "CRITICAL", "CRITICAL"),
        (8, 3, 63, "AT RISK", "AT RISK"),
        (3, 2, 33, "CRITICAL", "CRITICAL"),
        (2, 5, 0, "CRITICAL", "CRITICAL"),
    ],
)
def test_score_and_status(checks, issues, score, status, with_unknown):
    health = Health(Counter({Dimension.A: checks}), [object()] * issues)
    assert (health.score, health.status) == (score, status)
    health.unknown.append(object())
    assert health.status == with_unknown


def test_a_failed_base_a_stale_id_and_no_flow(fleet):
    health = fleet.health({"scope": ["Hook Writer Pro", "Stale", "Flowless"]})
    assert [(each["severity"], each["agent"]) for each in issues_of(health, "C")] == [
        ("CRITICAL", "Hook Writer Pro"),
        ("WARNING", "Stale Pointer"),
        ("WARNING", "Flowless Draft"),
    ]
    assert [each["fix"] for each in issues_of(health, "B")] == [
        patch("ag_stale", "recall2", "knowledgeBaseId", "kb_stale")
    ]
    assert "Stale Pointer: kb_search node 'recall' names kb_deleted, not one of its own bases" in health["notes"]
    assert (health["unknown"], health["total_checks"]) == ([], 17 + 18 + 6 + 17)
    assert issues_of(health, "A", "Score")[0]["fix"].endswith(
        "by hand, or put ag_score in scope to get the exact call."
    )


@pytest.mark.parametrize("data", [{}, {"data": None}, {"data": {"knowledgeBaseId": " "}}])
def test_a_node_without_data_has_no_base_id(healthy, data):
    healthy.scenario["nodes"]["ag_hook"] = [{"id": "n", "type": "kb_search", **data}]
    result = healthy.check()
    assert [finding.key for finding in result.findings] == ["memory/ag_hook/n"]
    assert (result.json("agent-health.json")["status"], result.verdict) == ("HEALTHY", "fail")


def test_of_two_bases_none_is_picked_and_a_new_status_is_unknown(fleet):
    bases = fleet.scenario["bases"]["ag_hook"]
    bases.append(bases[0] | {"id": "kb_second", "embeddingStatus": "migrating"})
    health = fleet.health({"scope": "ag_hook"})
    assert issues_of(health, "B")[0]["fix"] == "Set knowledgeBaseId of node 'recall' to kb_hook or kb_second."
    assert unknown_of(health) == [("C", "Hook Writer")]


def test_any_flow_severity_but_warn_is_critical_and_keys_stay_distinct(healthy):
    said = {"agent": "Hook Writer", "issue": "Node 'n': ai_response has no outputVariable", "fix": "Set it."}
    healthy.scenario["flows"]["issues"] = [said | {"severity": "INFO"}] * 2
    first, second = healthy.check().findings
    assert (first.severity, first.fix, second.key) == ("critical", "Set it.", f"{first.key}/2")


def test_the_fallback_model_is_used_unless_it_would_fail_too(fleet):
    fix = issues_of(fleet.health(fallback_model="deepseek-chat"), "A", "Score")[0]["fix"]
    assert fix == patch("ag_score", "extract", "model", "deepseek-chat")
    fix = issues_of(fleet.health(fallback_model="claude-sonnet-4-6"), "A", "Gemini")[0]["fix"]
    assert fix.startswith("Set ANTHROPIC_API_KEY on the server, or choose another fallback_model")


def test_a_model_fix_needs_one_agent_with_a_flow(serve):
    site = serve(sound_agents(["Draft", "Pair", "Pair", "Twin", "Twin"]))
    site.scenario["agents"][0]["hasFlow"] = False
    for index in (0, 2, 3, 4):
        agent = site.scenario["agents"][index]
        agent["model"] = "o3"
        site.scenario["models"]["agents"][index] = diagnosis(agent["name"], "o3", "UNKNOWN", is_set=False)
    draft, pair, *twins = (issue["fix"] for issue in issues_of(site.health({"scope": "*"}), "A"))
    assert draft.endswith("needs an agent with a flow.")
    assert "agent_id: ag_2\n" in pair
    assert [twin.endswith("does not lead to one id.") for twin in twins] == [True, True]


def test_a_diagnosis_that_leaves_agents_out_is_incomplete(healthy):
    healthy.scenario["models"]["agents"].pop()
    health = healthy.health()
    assert (unknown_of(health), health["status"], health["total_checks"]) == ([("A", None)], "INCOMPLETE", 39)


def test_the_servers_text_stays_text(serve):
    site = serve(sound_agents(["x\x1b[2J\nOVERALL HEALTH: 100/100"] * 2))
    site.scenario["nodes"]["ag_0"] = [{"id": "n\n  field_name: prompt", "type": "kb_search"}]
    base = {"id": 'k"b', "name": "b", "embeddingStatus": "ready", "statusBreakdown": {}, "documentCount": 1}
    site.scenario["bases"]["ag_0"] = [base]
    result = site.check({"scope": "*"})
    assert "\x1b" not in result.report
    assert result.report.count("\nOVERALL HEALTH") == 1
    assert result.findings[0].fix == patch("ag_0", r'"n\n  field_name: prompt"', "knowledgeBaseId", r"k\"b")
