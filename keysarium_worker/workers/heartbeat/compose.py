"""Ports that compose files publish on all interfaces."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from keysarium_worker.sdk import Finding, read_text
from keysarium_worker.workers.heartbeat.observations import Gap, Observations, reason

COMPOSE_NAME = re.compile(r"(docker-)?compose([.-].+)?\.ya?ml", re.IGNORECASE)
LARGEST_FILE = 1 << 20
ALL_INTERFACES = ("", "0.0.0.0", "::")
_VARIABLE = re.compile(r"\$\{(\w+)(?::?([-?+])([^${}]*))?\}|\$(\w+)")
_ASSIGNMENT = re.compile(r"""^\s*(?:export\s+)?(\w+)\s*=[ \t]*["']?([^\s"'#]*)""", re.MULTILINE)
_PORTS = re.compile(r"([0-9]{1,5})(?:-([0-9]{1,5}))?")
_LONG_SYNTAX = ("host_ip", "published", "target")
_DEEPEST_NESTING = 5


def _expand(value: object, variables: Mapping[str, str]) -> str:
    def substitute(found: re.Match[str]) -> str:
        given, other = variables.get(found[1] or found[4], ""), found[3] or ""
        return given and other if found[2] == "+" else given or (other if found[2] == "-" else "")

    text = value if isinstance(value, str) else ""
    for _ in range(_DEEPEST_NESTING):
        text = _VARIABLE.sub(substitute, text[:1000])
    return text.strip()


def _merged(table: Any) -> dict[str, Any]:
    """A mapping with what its `<<` keys bring in."""
    fields: dict[str, Any] = {}
    pending, visited = [table], set()
    while pending:
        if id(each := pending.pop(0)) not in visited:
            visited.add(id(each))
            if isinstance(each, dict):
                fields = each | fields
                pending.insert(0, each.get("<<"))
            elif isinstance(each, list):
                pending[:0] = each
    return {key: value for key, value in fields.items() if key != "<<"}


def _binding(entry: object, variables: Mapping[str, str]) -> tuple[str, str, str]:
    """The host's address, the host's port and the container's port, from either syntax."""
    if isinstance(entry, dict):
        address, published, target = (_expand(_merged(entry).get(key), variables) for key in _LONG_SYNTAX)
    else:
        address, published, target = ["", "", *_expand(entry, variables).partition("/")[0].rsplit(":", 2)][-3:]
    # Only numbers are kept, since a variable can hold anything.
    published, target = (port if _PORTS.fullmatch(port) else "" for port in (published, target))
    return address.strip("[]"), published, target


def public_ports(text: str, variables: Mapping[str, str]) -> Iterator[tuple[str, str, str]]:
    """Service, host port and container port. The host port is empty where Docker picks it. Raises ValueError."""
    import yaml

    try:
        # This loader keeps `22:22` as text, and takes compose's own tags.
        documents = list(yaml.load_all(text, yaml.BaseLoader))
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)  # the error's own text quotes the file
        raise ValueError("it is not YAML" + (f" at line {mark.line + 1}" if mark else "")) from None
    for document in documents:
        for name, service in _merged(_merged(document).get("services")).items():
            entries = _merged(service).get("ports") or []
            for entry in entries if isinstance(entries, list) else [entries]:
                address, published, target = _binding(entry, variables)
                if address in ALL_INTERFACES:
                    yield name, published, target


def _is_allowed(ports: str, allowed: Collection[int]) -> bool:
    span = _PORTS.fullmatch(ports)
    return span is not None and all(port in allowed for port in range(int(span[1]), int(span[2] or span[1]) + 1))


def compose_files(root: Path, paths: Iterable[str], allowed: Collection[int]) -> Observations:
    for path in sorted({path for path in paths if COMPOSE_NAME.fullmatch(path.rpartition("/")[2])}):
        variables = {}
        with suppress(OSError):
            variables = dict(_ASSIGNMENT.findall(read_text(root / os.path.dirname(path) / ".env", LARGEST_FILE)))
        try:
            ports = list(public_ports(read_text(root / path, LARGEST_FILE), variables))
        except FileNotFoundError:
            continue
        except (OSError, ValueError) as error:
            yield Gap(f"security/compose/{path}/", f"{path}: {reason(error)}")
            continue
        for service, published, target in ports:
            if not _is_allowed(published or target, allowed):
                port = published or target or "?"
                yield Finding(
                    f"security/compose/{path}/{service}/{port}",
                    "warning",
                    f"service {service} publishes port {port} on all interfaces",
                    path,
                    f'Publish it as "127.0.0.1:{published}:{target}", or add {port} to allow_public',
                )
