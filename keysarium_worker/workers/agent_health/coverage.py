"""Which earlier findings a run may clear.

It speaks for the agents that it inspected, and for those that have left: deleted from the server, or taken out of the
configured scope. To tell those from agents that a `scope` param merely passes over, it remembers whom it inspected.
"""

from typing import Any

from keysarium_worker.sdk import Context, DamagedState, keep_aside, read_state, write_state
from keysarium_worker.workers.agent_health.health import PER_AGENT, Dimension
from keysarium_worker.workers.agent_health.roster import Roster
from keysarium_worker.workers.agent_health.survey import Survey

Inspected = dict[str, bool]  # by agent id: whether the configured scope has it


def checked_prefixes(ctx: Context, survey: Survey, is_configured_scope: bool) -> list[str]:
    path = str(ctx.state_dir / "inspected.json")
    try:
        before = read_state(path, _parse) or {}
    except DamagedState as error:
        print(f"{error}; it is kept as {keep_aside(path)}")
        before = {}
    now = {seen.agent.id: is_configured_scope or before.get(seen.agent.id, False) for seen in survey.inspections}
    left = _who_left(before, survey, is_configured_scope) - now.keys()
    if (after := {agent_id: value for agent_id, value in (before | now).items() if agent_id not in left}) != before:
        write_state(path, {"agents": after})
    whole = [dimension.prefix() for dimension in Dimension if dimension not in PER_AGENT]
    return whole + [dimension.prefix(agent_id) for agent_id in (*now, *sorted(left)) for dimension in PER_AGENT]


def _parse(document: dict[str, Any]) -> Inspected:
    return {agent_id: bool(is_configured) for agent_id, is_configured in document["agents"].items()}


def _who_left(before: Inspected, survey: Survey, is_configured_scope: bool) -> set[str]:
    if not isinstance(survey.roster, Roster) or survey.roster.gap:
        return set()
    left = before.keys() - {agent.id for agent in survey.roster.agents}
    if is_configured_scope and not survey.unresolved:  # an entry that did not resolve may mean any of them
        left |= {agent_id for agent_id, was_configured in before.items() if was_configured}
    return left
