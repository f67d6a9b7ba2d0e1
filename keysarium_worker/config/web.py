"""The `[web]` table."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from keysarium_worker.config.model import Model, VariableName

DEFAULT_TOKEN_VARIABLE = "KEYSARIUM_WEB_TOKEN"


def _host_name(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*", name := name.strip().lower().removesuffix(".")):
        raise ValueError('expected a host name such as "ci.example.org", with no scheme, port or wildcard')
    return name


class WebSettings(Model):
    token_env: VariableName | None = None
    allowed_hosts: list[Annotated[str, AfterValidator(_host_name)]] = Field(default_factory=list)
