"""Everything that one run learns from the server, as plain values."""

from dataclasses import dataclass, field

from keysarium_worker.workers.agent_health.replies import Agent, Base, BrokenFlows, Failure, Models, Node
from keysarium_worker.workers.agent_health.roster import Roster


@dataclass(frozen=True)
class Inspection:
    """One agent in scope."""

    agent: Agent
    search_nodes: list[Node] | Failure
    bases: list[Base] | Failure
    model_nodes: list[Node] | Failure = field(default_factory=list)  # asked for only where one's model cannot run


@dataclass(frozen=True)
class Survey:
    taken_at: str
    scope: list[str]
    flows: BrokenFlows | Failure
    models: Models | Failure
    roster: Roster | Failure
    inspections: list[Inspection] = field(default_factory=list)
    unresolved: dict[str, Failure] = field(default_factory=dict)  # by scope entry
