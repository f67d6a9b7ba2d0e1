"""The `[cluster]` table."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field, model_validator

from keysarium_worker.config.model import Duration, Model, VariableName, normal_key
from keysarium_worker.protocol.files import MIB
from keysarium_worker.protocol.ids import is_type_name, normal_type


def _plain_name(written: str) -> str:
    if not is_type_name(name := normal_type(written)):
        raise ValueError("expected a name of up to 64 letters, digits or '-'")
    return name


PlainName = Annotated[str, AfterValidator(_plain_name)]


class ClusterSettings(Model):
    name: PlainName
    redis_url_env: VariableName
    max_per_queue: int = Field(default=8, ge=1, le=1000)
    lost_after: Duration = Field(default=15, ge=2)
    max_output_bytes: int = Field(default=64 * MIB, ge=4096)

    @model_validator(mode="before")
    @classmethod
    def _has_a_name(cls, given: Any) -> Any:
        """No default would do: a path or a remote differs between checkouts, and a folder's name recurs."""
        if isinstance(given, dict) and "name" not in map(normal_key, given):
            raise ValueError('add name = "my-project", which keeps this project apart from others on the same Redis')
        return given
