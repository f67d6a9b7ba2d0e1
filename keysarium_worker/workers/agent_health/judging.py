"""From what the server said to a Health. A failed call is unknown under each dimension that needed it."""

from collections import Counter
from dataclasses import replace

from keysarium_worker.workers.agent_health.fleet_rules import judge_flows, judge_names
from keysarium_worker.workers.agent_health.health import PER_AGENT, Dimension, Health, Issue, Unknown
from keysarium_worker.workers.agent_health.memory_rules import judge_embeddings, judge_wiring
from keysarium_worker.workers.agent_health.model_rules import judge_models
from keysarium_worker.workers.agent_health.replies import Failure
from keysarium_worker.workers.agent_health.roster import Roster
from keysarium_worker.workers.agent_health.survey import Survey


def judge(survey: Survey, fallback_model: str) -> Health:
    health = Health()

    def unknown(failure: Failure, *dimensions: Dimension) -> None:
        health.unknown += [Unknown(each, each.prefix(), None, failure.error) for each in dimensions]

    if isinstance(roster := survey.roster, Failure):
        unknown(roster, *PER_AGENT, Dimension.F)
        roster = Roster([], roster.error)
    else:
        judge_names(health, roster)
    if isinstance(survey.flows, Failure):
        unknown(survey.flows, Dimension.D0)
    else:
        judge_flows(health, survey.flows, roster)
    if isinstance(survey.models, Failure):
        unknown(survey.models, Dimension.A)
    else:
        judge_models(health, survey.models, roster, survey.inspections, fallback_model)
    for seen in survey.inspections:
        health.deep_checked += judge_wiring(health, seen) | judge_embeddings(health, seen, survey.taken_at)
    for entry, failure in survey.unresolved.items():
        # It has no id, so it gets a prefix that no id can have.
        health.unknown += [Unknown(each, each.prefix("", entry), entry, failure.error) for each in PER_AGENT]
    order = list(Dimension)
    health.issues = _with_distinct_keys(sorted(health.issues, key=lambda issue: order.index(issue.dimension)))
    health.unknown.sort(key=lambda gap: order.index(gap.dimension))
    if not health.deep_checked:
        health.unscored_because = _why_unscored(survey, health)
    return health


def _with_distinct_keys(issues: list[Issue]) -> list[Issue]:
    """Agents with one name can have the same fault, and the server tells them apart by nothing."""
    seen: Counter[str] = Counter()
    distinct = []
    for issue in issues:
        seen[issue.key] += 1
        distinct.append(replace(issue, key=f"{issue.key}/{seen[issue.key]}") if seen[issue.key] > 1 else issue)
    return distinct


def _why_unscored(survey: Survey, health: Health) -> str:
    if isinstance(survey.roster, Failure):
        return survey.roster.error
    if not survey.roster.agents:
        return "the server has no agents"
    if not survey.inspections:
        return 'no entry of the scope leads to one agent; set scope to your agents\' names or ids, or to "*"'
    return next(gap.error for gap in health.unknown if gap.dimension in PER_AGENT)
