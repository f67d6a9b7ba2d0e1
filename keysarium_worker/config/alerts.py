"""The `[alerts]` table. Only a URL's outline is checked here: the rest takes apprise, which the daemon never loads."""

import re
from typing import Any, Literal

from pydantic import Field, field_validator, model_validator

from keysarium_worker.config.model import Model, PositiveDuration, VariableName
from keysarium_worker.protocol.ids import normal_type

_OUTLINE = re.compile(r"[A-Za-z0-9]+://[^\x00-\x1f]*")


class Channel(Model):
    url: str | None = Field(default=None, repr=False)
    url_env: VariableName | None = None
    min_severity: Literal["info", "warning", "critical", "emergency"] = "warning"
    types: list[str] | None = None
    remind_every: PositiveDuration | None = None

    @field_validator("url")
    @classmethod
    def _url(cls, value: str) -> str:
        if not _OUTLINE.fullmatch(value.strip()):
            raise ValueError('expected an apprise URL on one line, such as "json://localhost:9000/hook"')
        return value.strip()

    @field_validator("types", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return value.split(",") if isinstance(value, str) else value

    @field_validator("types")
    @classmethod
    def _types(cls, value: list[str]) -> list[str]:
        if not value:
            raise ValueError("expected at least one type; leave the key out for all of them")
        return [normal_type(name) for name in value]

    @model_validator(mode="after")
    def _one_url(self) -> "Channel":
        if (self.url is None) == (self.url_env is None):
            raise ValueError("give either url, or url_env with the name of a variable that holds it")
        return self


class AlertSettings(Model):
    channels: list[Channel] = Field(default_factory=list)
    remind_every: PositiveDuration | None = None

    @field_validator("channels", mode="before")
    @classmethod
    def _many(cls, value: Any) -> Any:
        if not isinstance(value, list):
            raise ValueError("expected [[alerts.channels]], with double brackets, for each channel")
        return value
