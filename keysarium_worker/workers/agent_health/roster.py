"""The server's agents as far as they could be listed, and which of them a scope means."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property

from keysarium_worker.sdk import some_of
from keysarium_worker.workers.agent_health.replies import Agent, Failure
from keysarium_worker.workers.agent_health.settings import EVERY_AGENT

_MOST_CANDIDATES = 10


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


@dataclass(frozen=True)
class Roster:
    agents: list[Agent]
    gap: str | None = None  # why there may be more agents than these
    unlisted: list[str] | None = None  # the names of those, where they are known
    searched: frozenset[str] = frozenset()  # folded texts for which a search gave every match

    @cached_property
    def by_name(self) -> dict[str, list[Agent]]:
        groups: dict[str, list[Agent]] = {}
        for agent in self.agents:
            groups.setdefault(agent.name, []).append(agent)
        return groups

    def has_every_match(self, text: str) -> bool:
        """Whether each agent whose name contains `text` is listed."""
        if self.gap is None or folded(text) in self.searched:
            return True
        return self.unlisted is not None and not any(folded(text) in folded(name) for name in self.unlisted)

    def only(self, name: str, model: str | None = None) -> Agent | None:
        """The agent that a reply means by a name, if it can mean no other."""
        named = [agent for agent in self.by_name.get(name, []) if model in (None, agent.model)]
        return named[0] if len(named) == 1 and self.has_every_match(name) else None


@dataclass(frozen=True)
class Resolution:
    agents: list[Agent] = field(default_factory=list)
    unresolved: dict[str, Failure] = field(default_factory=dict)  # by scope entry


def resolve(scope: Iterable[str], roster: Roster) -> Resolution:
    agents: dict[str, Agent] = {}
    unresolved = {}
    for entry in scope:
        if entry == EVERY_AGENT:
            agents |= {agent.id: agent for agent in roster.agents}
            if roster.gap or not roster.agents:
                unresolved[entry] = Failure(roster.gap or "the server has no agents")
        elif isinstance(found := _match(entry, roster), Failure):
            unresolved[entry] = found
        else:
            agents[found.id] = found
    return Resolution(list(agents.values()), unresolved)


def _match(entry: str, roster: Roster) -> Agent | Failure:
    """An id, else an exact name, else the one name that contains the entry."""
    if by_id := next((agent for agent in roster.agents if agent.id == entry), None):
        return by_id
    wanted = folded(entry)
    matches = roster.by_name.get(entry) or [agent for agent in roster.agents if wanted in folded(agent.name)]
    if len(matches) > 1:
        return Failure(f"ambiguous: it matches {_candidates(matches)}; put one id in scope")
    if not roster.has_every_match(entry) or (roster.gap and not matches):
        return Failure(f"could not be resolved: {roster.gap}")
    if matches:
        return matches[0]
    if not roster.agents:
        return Failure("not found: the server has no agents")
    nearest = get_close_matches(wanted, set(map(folded, roster.by_name)), n=3)
    if similar := [agent for name in nearest for agent in roster.agents if folded(agent.name) == name]:
        return Failure(f"not found; the nearest: {_candidates(similar)}")
    return Failure(f"not found; the server has {_candidates(roster.agents)}")


def _candidates(agents: list[Agent]) -> str:
    return some_of([f"{agent.name} ({agent.id})" for agent in agents], _MOST_CANDIDATES)
