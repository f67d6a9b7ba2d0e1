"""The `[alerts]` table."""

from typing import Literal

from pydantic import Field

from keysarium_worker.config.model import Model, PositiveDuration, VariableName


class Channel(Model):
    url: str | None = None
    url_env: VariableName | None = None
    min_severity: Literal["info", "warning", "critical", "emergency"] = "warning"
    types: list[str] | None = None


class AlertSettings(Model):
    channels: list[Channel] = Field(default_factory=list)
    remind_every: PositiveDuration | None = None
