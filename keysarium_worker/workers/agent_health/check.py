"""One run: read, judge, and write the reports and findings."""

from keysarium_worker.sdk import Context
from keysarium_worker.workers.agent_health import report
from keysarium_worker.workers.agent_health.coverage import checked_prefixes
from keysarium_worker.workers.agent_health.judging import judge
from keysarium_worker.workers.agent_health.reading import read_survey
from keysarium_worker.workers.agent_health.settings import Params, Settings


def check(ctx: Context, params: Params, settings: Settings) -> str:
    survey = read_survey(ctx, settings, params.scope or settings.scope)
    ctx.progress("writing the report")
    health = judge(survey, settings.fallback_model)
    ctx.write("agent-health.json", report.as_document(health))
    ctx.report(report.as_text(survey, health), "agent-health.txt")
    for issue in health.issues:
        ctx.finding(issue.key, issue.severity.lower(), issue.description, subject=issue.agent, fix=issue.fix.text)
    for gap in health.unknown:
        ctx.unchecked(gap.prefix, f"{gap.agent}: {gap.error}" if gap.agent else gap.error)
    ctx.checked(*checked_prefixes(ctx, survey, is_configured_scope=params.scope is None))
    ctx.score(health.score)
    ctx.metric("checks", health.checks.total())
    ctx.metric("agents_deep_checked", health.deep_checked)
    return report.as_summary(health)
