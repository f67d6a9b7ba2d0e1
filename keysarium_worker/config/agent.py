"""The `[agent]` table."""

from typing import Literal

from pydantic import Field

from keysarium_worker.config.model import Model


class AgentSettings(Model):
    preset: Literal["claude", "opencode"] | None = None
    command: list[str] | None = None
    daily_budget_usd: float | None = Field(default=None, ge=0)
