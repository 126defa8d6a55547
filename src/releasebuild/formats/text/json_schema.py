"""Walks a value beside its JSON Schema, and recognises valid values under plain schemas.

Importing jsonschema takes longer than a build with no work. The check here can only say yes: whatever it doubts or
does not understand goes to jsonschema, which alone finds mistakes.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from itertools import chain, islice, repeat
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

Schema = Mapping[str, Any]
Keys = tuple[str | int, ...]
"""The way to a value through tables and lists."""

_TYPES: dict[str, tuple[type, ...]] = {
    "array": (list,),
    "boolean": (bool,),
    "integer": (int,),
    "null": (type(None),),
    "number": (int, float),
    "object": (dict,),
    "string": (str,),
}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def as_table(schema: object) -> Schema:
    """`true` is a schema too."""
    return schema if isinstance(schema, dict | Mapping) else {}  # `dict` is the quicker test


def rewrite(root: Schema, value: Any, change: Callable[[Schema, Any, Keys], Any], keys: Keys = ()) -> Any:
    """A copy of the value, in which it and then each of its parts has been through `change`."""

    def visit(schema: object, value: Any, keys: Keys) -> Any:
        schema = _flattened(root, as_table(schema), value)
        value = change(schema, value, keys)
        if not isinstance(value, dict | list):
            return value
        parts = {key: visit(inner, value[key], (*keys, key)) for key, inner in _parts(schema, value)}
        return parts if isinstance(value, dict) else list(parts.values())

    return visit(root, value, keys)


def accepts(schema: Schema | bool, value: Any) -> bool:
    """Whether the value is surely valid under a well-formed schema."""
    if isinstance(schema, bool):
        return schema
    for keyword, argument in schema.items():
        _, kind, passes = _KEYWORDS.get(keyword, _UNKNOWN)
        if (kind is None or type(value) in _TYPES[kind]) and not passes(argument, value):
            return False
    return all(accepts(inner, value[key]) for key, inner in _parts(schema, value))


def is_plain(schema: object) -> bool:
    """Whether this is surely a well-formed schema, and uses only the keywords known here."""
    return accepts(PLAIN, schema)


def validator(schema: Schema) -> Validator:
    from jsonschema import Draft202012Validator
    from referencing import Registry

    # An empty registry keeps a `$ref` from being fetched over the network.
    return Draft202012Validator(schema, registry=Registry())


def _parts(schema: Schema, value: object) -> Iterator[tuple[Any, Any]]:
    """Each key or index of the value, with the schema of what is there."""
    if isinstance(value, dict):
        named, others = schema.get("properties", {}), schema.get("additionalProperties", True)
        for key in value:
            matches = (inner for regex, inner in schema.get("patternProperties", {}).items() if re.search(regex, key))
            yield key, named[key] if key in named else next(matches, others)
    elif isinstance(value, list):
        schemas = chain(schema.get("prefixItems", ()), repeat(schema.get("items", True)))
        yield from enumerate(islice(schemas, len(value)))


def _flattened(root: Schema, schema: Schema, value: Any) -> Schema:
    """The schema, merged with those that it refers to and the branches that this value takes."""

    def fits(branch: Any) -> bool:
        return accepts(branch, value) if is_plain(branch) else validator(root).evolve(schema=branch).is_valid(value)

    if schema.keys().isdisjoint(("allOf", "$ref", "if", "anyOf", "oneOf")):
        return schema
    applied = list(schema.get("allOf", ()))
    if "$ref" in schema:
        from referencing import Registry
        from referencing.jsonschema import DRAFT202012

        resolver = Registry().resolver_with_root(DRAFT202012.create_resource(root))
        applied.append(resolver.lookup(schema["$ref"]).contents)
    if "if" in schema:
        applied.append(schema.get("then" if fits(schema["if"]) else "else"))
    for keyword in ("anyOf", "oneOf"):
        # A branch that spells the value out comes first: "auto" beside a size is no size.
        branches = map(as_table, filter(fits, schema.get(keyword, ())))
        applied += sorted(branches, key=lambda branch: branch.keys().isdisjoint(("const", "enum")))[:1]
    for inner in (_flattened(root, as_table(inner), value) for inner in applied):
        ours, theirs = schema.get("properties", {}), inner.get("properties", {})
        both = {key: {**as_table(ours[key]), "allOf": [theirs[key], ours[key]]} for key in ours if key in theirs}
        schema = {**inner, **schema, "properties": theirs | ours | both}
    return schema


def _has_format(name: str, text: str) -> bool:
    try:
        return name != "regex" or bool(re.compile(text))
    except re.error:
        return False


PLAIN: dict[str, Any] = {"type": ["object", "boolean"], "additionalProperties": False}
"""The schema of plain schemas."""

_TEXT, _NUMBER, _COUNT = {"type": "string"}, {"type": "number"}, {"type": "integer", "minimum": 0}
_TEXTS = {"type": "array", "items": _TEXT, "uniqueItems": True}
_TYPE = {"enum": list(_TYPES)}

# Per keyword: the schema of its argument, the type of the values that it is about, and whether such a value passes.
_KEYWORDS: dict[str, tuple[object, str | None, Callable[[Any, Any], object]]] = {
    **dict.fromkeys(("title", "description", "x-paths"), (_TEXT, None, lambda *_: True)),
    **dict.fromkeys(("items", "additionalProperties"), (PLAIN, None, lambda *_: True)),
    "properties": ({"type": "object", "additionalProperties": PLAIN}, None, lambda *_: True),
    "default": (True, None, lambda *_: True),
    "type": (
        {"anyOf": [_TYPE, {**_TEXTS, "items": _TYPE, "minItems": 1}]},
        None,
        lambda names, value: any(type(value) in _TYPES[name] for name in as_list(names)),
    ),
    "enum": (_TEXTS, None, lambda choices, value: isinstance(value, str) and value in choices),
    "anyOf": ({"type": "array", "items": PLAIN, "minItems": 1}, None, lambda of, v: any(accepts(s, v) for s in of)),
    "required": (_TEXTS, "object", lambda keys, table: all(key in table for key in keys)),
    "minProperties": (_COUNT, "object", lambda count, table: len(table) >= count),
    "minItems": (_COUNT, "array", lambda count, values: len(values) >= count),
    "maxItems": (_COUNT, "array", lambda count, values: len(values) <= count),
    "uniqueItems": ({"type": "boolean"}, "array", lambda _, v: len({s for s in v if isinstance(s, str)}) == len(v)),
    "minLength": (_COUNT, "string", lambda count, text: len(text) >= count),
    "pattern": ({**_TEXT, "format": "regex"}, "string", re.search),
    "format": (_TEXT, "string", _has_format),
    "minimum": (_NUMBER, "number", lambda bound, number: number >= bound),
    "exclusiveMinimum": (_NUMBER, "number", lambda bound, number: number > bound),
    "maximum": (_NUMBER, "number", lambda bound, number: number <= bound),
}
_UNKNOWN = False, None, lambda *_: False
PLAIN["properties"] = {keyword: argument for keyword, (argument, _, _) in _KEYWORDS.items()}
