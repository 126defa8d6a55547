"""The kinds of step that a project can use, and their options as a person reads them."""

from __future__ import annotations

import argparse
import inspect
import json
import os
from typing import NamedTuple

from releasebuild.api.step import Step
from releasebuild.formats.text.json_schema import Schema, as_list, as_table
from releasebuild.plugins.registry import Registry
from releasebuild.spec.load import load_registry

_TYPE_NAMES = {"array": "list", "object": "table"}


class Option(NamedTuple):
    name: str
    type: str
    default: str | None
    """As a spec would spell it."""
    required: bool
    description: str


def registry_for(args: argparse.Namespace) -> Registry:
    """With the spec's local plugins. There need be no spec yet, unless one is named."""
    if args.file is None and not os.path.lexists(args.spec):
        return Registry()
    return load_registry(args.spec, args.vars)


def description_of(step_or_rule: type) -> str:
    return inspect.cleandoc(step_or_rule.__doc__ or "")


def options_of(step: type[Step]) -> list[Option]:
    required = step.options.get("required", ())
    schemas = {name: as_table(schema) for name, schema in step.options.get("properties", {}).items()}
    return [
        Option(
            name,
            _type_of(schema),
            _spelled(schema["default"]) if "default" in schema else None,
            name in required,
            schema.get("description", ""),
        )
        for name, schema in schemas.items()
    ]


def _type_of(schema: Schema) -> str:
    if "enum" in schema:
        return " or ".join(map(_spelled, schema["enum"]))
    if schema.get("format") in ("file", "files", "size", "pattern"):
        return str(schema["format"])
    types = schema.get("type", "any")
    if types == "array" and "items" in schema:
        return f"list of {_plural(as_table(schema['items']))}"
    return " or ".join(_TYPE_NAMES.get(name, name) for name in as_list(types))


def _plural(schema: Schema) -> str:
    if "enum" in schema:
        schema = {"type": "string"} if all(isinstance(choice, str) for choice in schema["enum"]) else {}
    if schema.get("format") == "files":
        return "files"
    noun, of, items = _type_of(schema).partition(" of ")
    if noun == "list" and schema.get("minItems") == schema.get("maxItems") == 2:
        noun = "pair"
    return "values" if noun == "any" else " or ".join(f"{word}s" for word in noun.split(" or ")) + of + items


def _spelled(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(", ", " = "))
