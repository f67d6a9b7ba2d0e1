"""The `[web]` table."""

from keysarium_worker.config.model import Model, VariableName


class WebSettings(Model):
    token_env: VariableName | None = None
