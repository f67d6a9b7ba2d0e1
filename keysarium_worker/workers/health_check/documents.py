"""A project's JSON files, whose keys people spell in many ways."""

from typing import Any

from keysarium_worker.sdk import read_json

LARGEST_FILE = 64 << 20


def is_json_name(name: str) -> bool:
    return name.lower().endswith(".json")


def normal_key(key: str) -> str:
    return key.strip().lower().replace("-", "_").replace(" ", "_")


def fields_of(value: object) -> dict[str, Any]:
    """A JSON object with its keys in one spelling; empty for any other value."""
    return {normal_key(key): item for key, item in value.items()} if isinstance(value, dict) else {}


def read_document(path: str) -> object:
    """Raises OSError, or ValueError with line and column."""
    try:
        return read_json(path, LARGEST_FILE)
    except ValueError as error:
        raise ValueError(f"it is not JSON: {error}") from None
