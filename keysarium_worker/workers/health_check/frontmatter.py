"""The YAML block at the top of a SKILL.md."""

import re
from collections.abc import Collection, Iterator

import yaml

from keysarium_worker.workers.health_check.documents import normal_key

_OPENING = re.compile(r"\s*---[ \t]*(?:\n|\Z)")
_CLOSING = re.compile(r"^(?:---|\.\.\.)[ \t]*$", re.MULTILINE)
_DEEPEST = 64
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def split_frontmatter(text: str, wanted: Collection[str]) -> tuple[dict[str, str], str]:
    """The `wanted` keys with their values as written, and the text below. Raises ValueError for a broken block."""
    if not (opening := _OPENING.match(text)):
        return {}, text
    if not (closing := _CLOSING.search(text, opening.end())):
        raise ValueError("it has no closing ---")
    try:
        nodes = list(_top_nodes(text[opening.end() : closing.start()]))
    except yaml.MarkedYAMLError as error:
        line = opening[0].count("\n") + (error.problem_mark.line if error.problem_mark else 0) + 1
        raise ValueError(f"{error.problem} (line {line})") from None
    except yaml.YAMLError as error:
        raise ValueError(str(error).partition("\n")[0]) from None
    fields: dict[str, str] = {}
    for written, value in zip(nodes[::2], nodes[1::2], strict=True):
        if (key := normal_key(written or "")) in wanted:
            if value is None:
                raise ValueError(f"{key} is not a plain value")
            if fields.setdefault(key, value.strip()) != value.strip():
                raise ValueError(f"{key} is given twice")
    return fields, text[closing.end() :]


def _top_nodes(block: str) -> Iterator[str | None]:
    """Keys and values in turn; None for one that is no scalar.

    Events rather than `yaml.load`, which hides a repeated key and overflows the C stack on deep nesting.
    """
    depth, anchors = 0, {}
    for event in yaml.parse(block, _LOADER):
        if isinstance(event, yaml.NodeEvent) and depth == 0 and not isinstance(event, yaml.MappingStartEvent):
            raise ValueError("expected lines of the form `key: value`")
        if isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor] = event.value
            if depth == 1:
                yield event.value
        elif isinstance(event, yaml.NodeEvent) and depth == 1:
            yield anchors.get(event.anchor) if isinstance(event, yaml.AliasEvent) else None
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > _DEEPEST:
            raise ValueError(f"it is nested over {_DEEPEST} levels deep")
