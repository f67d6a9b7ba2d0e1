from typing import Any

import click
import orjson

from keysarium_worker.cli import options
from keysarium_worker.cli.output import coloured, echo, print_json, say
from keysarium_worker.protocol.paths import Project
from keysarium_worker.protocol.text import one_line


@click.command("list")
@options.json_option
@options.with_project
def command(project: Project, as_json: bool) -> None:
    """List the worker types and their params."""
    from keysarium_worker.runner.describe import describe, load_catalog

    catalog = load_catalog(project)
    described = describe(project, catalog.config, list(catalog.types.values()))
    types: list[dict[str, Any]] = [
        {
            "name": name,
            "kind": each.kind,
            "description": each.options.description or described[name].description,
            "params": described[name].params,
            "settings": described[name].settings,
            "model": each.model,
            "error": described[name].error,
        }
        for name, each in sorted(catalog.types.items())
    ]
    if as_json:
        return print_json({"types": types})
    for each in types:
        echo(f"{click.style(each['name'], bold=True)} ({each['kind']})  {one_line(each['description'], 200)}".rstrip())
        if each["error"]:
            echo(f"    {coloured('error')}: {one_line(each['error'], 1000)}")
        for name, schema in (each["params"] or {}).get("properties", {}).items():
            say(f"    -p {one_line(_param_line(name, schema, name in each['params'].get('required', ())), 400)}")
    return None


def _param_line(name: str, schema: dict[str, Any], is_required: bool) -> str:
    default = schema.get("default")
    note = "required" if is_required else "" if default is None else f"default {orjson.dumps(default).decode()}"
    return f"{name}={_shape(schema)}" + (f" ({note})" if note else "") + f" {schema.get('description', '')}"


def _shape(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return "|".join(_shape(each) for each in schema["anyOf"] if each.get("type") != "null")
    if "enum" in schema:
        return "|".join(map(str, schema["enum"]))
    if schema.get("type") == "array":
        return f"[{_shape(schema.get('items', {}))}, ...]"
    return str(schema.get("format") or schema.get("type") or "value").upper()
