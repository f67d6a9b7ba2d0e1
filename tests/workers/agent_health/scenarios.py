"""Scenarios for the replay server. `recorded/` holds replies of webdevcom01-cell/agent-studio at 2d72d87c."""

import json
from pathlib import Path

RECORDED = Path(__file__).with_name("recorded")


def recorded(name):
    return json.loads((RECORDED / f"{name}.json").read_bytes())


def from_recordings(folder, name):
    """A scenario from the whole recordings, in which each file is one call."""
    scenario = {"agents": [], "nodes": {}, "bases": {}}
    paths = sorted((folder / name).glob("*.json"))
    if name == "fleet":
        paths.append(folder / "edge/inspect_flow__unfiltered.json")  # the one reply with an ai_response node
    for call in (json.loads(path.read_bytes()) for path in paths):
        if call["result"].get("isError"):
            return {"error": call["result"]["content"][0]["text"]}
        content, agent_id = call["result"].get("structuredContent"), call["arguments"].get("agent_id")
        if call["tool"] == "as_find_broken_flows":
            scenario["flows"] = content
        elif call["tool"] == "as_diagnose_models":
            scenario["models"] = content
        elif call["tool"] == "as_list_agents":
            scenario["agents"] += [agent for agent in content["agents"] if agent not in scenario["agents"]]
        elif content and agent_id:
            part = "nodes" if "nodes" in content else "bases"
            scenario[part][agent_id] = content[part]
    listed = {agent["name"] for agent in scenario["agents"]}
    beyond = [each["name"] for each in scenario["models"]["agents"] if each["name"] not in listed]
    scenario["agents"] += [agent(name, f"ag_beyond{number}") for number, name in enumerate(beyond)]
    if beyond:
        scenario["agents"].sort(key=lambda each: each["name"])
    return scenario


def agent(name, agent_id, model="gpt-4.1-mini", has_flow=True):
    return {"id": agent_id, "name": name, "model": model, "hasFlow": has_flow}


def diagnosis(name, model="gpt-4.1-mini", key="OPENAI_API_KEY", is_set=True, node_issues=()):
    return {
        "name": name,
        "agentModel": model,
        "requiredKey": key,
        "keyConfigured": is_set,
        "nodeIssues": list(node_issues),
        "status": "✅ OK" if is_set and not node_issues else "❌ WILL FAIL",
    }


def sound_agents(names):
    """An installation in which nothing is wrong, but for repeated names. Ids count up in the order given."""
    agents = sorted((agent(name, f"ag_{number}") for number, name in enumerate(names)), key=lambda each: each["name"])
    models = {"summary": {"total": len(names)}, "apiKeys": {}, "agents": [diagnosis(each["name"]) for each in agents]}
    return {
        "flows": {"scanned": len(names), "issues": []},
        "models": models,
        "agents": agents,
        "nodes": {},
        "bases": {},
    }
