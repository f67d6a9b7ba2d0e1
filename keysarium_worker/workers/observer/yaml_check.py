"""Whether YAML is valid, told from its stream of events: nothing is built, so nothing can expand."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import yaml

MOST_ALIASED_NODES = 1_000_000
DEEPEST = 200
_Loader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_RESOLVER: Any = yaml.resolver.Resolver()
_TEXT, _MERGE = "tag:yaml.org,2002:str", "tag:yaml.org,2002:merge"

_Key = tuple[str, str]  # a scalar's tag and text


@dataclass(slots=True)
class _Collection:
    anchor: str | None
    keys: dict[_Key, int] | None  # the line of each; None in a sequence
    children: int = 0
    size: int = 1


@dataclass(slots=True)
class _Document:
    open: list[_Collection] = field(default_factory=lambda: [_Collection(None, None)])
    anchors: dict[str, tuple[int, _Key | None] | None] = field(default_factory=dict)  # None until its node ends
    aliased: int = 0

    def take(self, event: Any) -> None:
        """Raises ValueError."""
        if isinstance(event, yaml.ScalarEvent):
            self._place(event, event.anchor, 1, self._key_of(event))
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(self.open) > DEEPEST:
                raise ValueError(f"nested more than {DEEPEST} levels deep")
            self.open.append(_Collection(event.anchor, {} if isinstance(event, yaml.MappingStartEvent) else None))
            if event.anchor:
                self.anchors[event.anchor] = None
        elif isinstance(event, yaml.CollectionEndEvent):
            ended = self.open.pop()
            self._place(event, ended.anchor, ended.size, None)
        elif isinstance(event, yaml.AliasEvent):
            if (name := event.anchor or "") not in self.anchors:
                raise ValueError(f"the alias *{name[:60]} has no anchor")
            if (target := self.anchors[name]) is None:
                raise ValueError(f"the alias *{name[:60]} holds itself, and so expands without end")
            self.aliased += target[0]
            if self.aliased > MOST_ALIASED_NODES:
                raise ValueError(f"its aliases expand to more than {MOST_ALIASED_NODES:,} values")
            self._place(event, None, *target)

    def _key_of(self, event: Any) -> _Key | None:
        if not event.anchor and (self.open[-1].keys is None or self.open[-1].children % 2):
            return None
        tag = event.tag or _RESOLVER.resolve(yaml.ScalarNode, event.value, event.implicit)
        return _TEXT if tag == "!" else tag, event.value

    def _place(self, event: Any, anchor: str | None, size: int, key: _Key | None) -> None:
        parent = self.open[-1]
        if anchor:
            self.anchors[anchor] = (size, key)
        if key and key[0] != _MERGE and parent.keys is not None and parent.children % 2 == 0:
            if key in parent.keys:
                raise ValueError(f"duplicate key {key[1][:60]!r}, first on line {parent.keys[key]}")
            parent.keys[key] = event.start_mark.line + 1
        parent.children += 1
        parent.size += size


def yaml_mistake(text: str) -> str | None:
    """The first mistake, with its line. It quotes no value, which might be a secret."""
    document = _Document()
    events: Iterable[Any] = yaml.parse(text, _Loader)
    try:
        for event in events:
            if isinstance(event, yaml.DocumentStartEvent):
                document = _Document()
            try:
                document.take(event)
            except ValueError as error:
                return f"line {event.start_mark.line + 1}: {error}"
    except yaml.MarkedYAMLError as error:
        return f"line {error.problem_mark.line + 1}: {error.problem}" if error.problem_mark else error.problem
    except yaml.reader.ReaderError as error:
        return f"not YAML: {error.reason}"
    return None


class _Tolerant(_Loader):  # type: ignore[misc]
    def construct_untagged(self, node: yaml.Node) -> Any:
        if isinstance(node, yaml.MappingNode):
            return self.construct_mapping(node, deep=True)
        return self.construct_sequence(node, deep=True) if isinstance(node, yaml.SequenceNode) else node.value


for _tag in (None, "tag:yaml.org,2002:timestamp", "tag:yaml.org,2002:value"):
    _Tolerant.add_constructor(_tag, _Tolerant.construct_untagged)


def load_documents(text: str) -> list[Any]:
    """Plain values, with custom tags passed over. Raises ValueError."""
    if mistake := yaml_mistake(text):
        raise ValueError(mistake)
    try:
        return list(yaml.load_all(text, _Tolerant))
    except (yaml.YAMLError, ValueError, LookupError, RecursionError):
        raise ValueError("it holds a key or a tagged value that cannot be read") from None
