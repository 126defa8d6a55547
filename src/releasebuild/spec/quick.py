"""Recognises valid values under plain schemas, because importing jsonschema takes longer than a build with no work.

It can only say yes. Whatever it doubts or does not understand goes to jsonschema, which alone finds mistakes.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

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


def is_plain(schema: object) -> bool:
    """Whether this is surely a well-formed schema, and uses only the keywords known here."""
    if not isinstance(schema, Mapping):
        return isinstance(schema, bool)
    return all(keyword in _KEYWORDS and _KEYWORDS[keyword][0](argument) for keyword, argument in schema.items())


def accepts(schema: Mapping[str, Any] | bool, value: object) -> bool:
    """Whether the value is surely valid under a plain schema."""
    if isinstance(schema, bool):
        return schema
    if isinstance(value, dict):
        named, others = schema.get("properties", {}), schema.get("additionalProperties", True)
        if not all(accepts(named.get(key, others), child) for key, child in value.items()):
            return False
    return all(_KEYWORDS[keyword][1](argument, value) for keyword, argument in schema.items())


def _anything(*_: object) -> bool:
    return True


def _is_text(argument: object) -> bool:
    return isinstance(argument, str)


def _is_number(argument: object) -> bool:
    return type(argument) in (int, float)


def _is_count(argument: object) -> bool:
    return type(argument) is int and argument >= 0


def _is_set_of_text(argument: object) -> bool:
    return isinstance(argument, list) and all(map(_is_text, argument)) and len(set(argument)) == len(argument)


def _is_types(argument: object) -> bool:
    names = as_list(argument)
    return bool(names) and _is_set_of_text(names) and set(names) <= _TYPES.keys()


def _is_regex(argument: Any) -> bool:
    try:
        return _is_text(re.compile(argument).pattern)
    except (re.error, TypeError):
        return False


def _for(kind: str, test: Callable[[Any, Any], object]) -> Callable[[Any, Any], bool]:
    """A keyword's test, which says nothing about values of other types."""
    return lambda argument, value: type(value) not in _TYPES[kind] or bool(test(argument, value))


# Per keyword: whether its argument is well-formed, and whether a value passes.
_KEYWORDS: dict[str, tuple[Callable[[Any], bool], Callable[[Any, Any], bool]]] = {
    "title": (_is_text, _anything),
    "description": (_is_text, _anything),
    "format": (_is_text, _anything),
    "default": (_anything, _anything),
    "properties": (lambda table: isinstance(table, dict) and all(map(is_plain, table.values())), _anything),
    "additionalProperties": (is_plain, _anything),
    "type": (_is_types, lambda names, value: any(type(value) in _TYPES[name] for name in as_list(names))),
    "enum": (_is_set_of_text, lambda choices, value: value in choices),
    "anyOf": (
        lambda schemas: isinstance(schemas, list) and bool(schemas) and all(map(is_plain, schemas)),
        lambda schemas, value: any(accepts(schema, value) for schema in schemas),
    ),
    "required": (_is_set_of_text, _for("object", lambda keys, table: all(key in table for key in keys))),
    "minProperties": (_is_count, _for("object", lambda count, table: len(table) >= count)),
    "items": (is_plain, _for("array", lambda schema, values: all(accepts(schema, value) for value in values))),
    "minItems": (_is_count, _for("array", lambda count, values: len(values) >= count)),
    "uniqueItems": (lambda flag: flag is True, _for("array", lambda _, values: _is_set_of_text(values))),
    "minLength": (_is_count, _for("string", lambda count, text: len(text) >= count)),
    "pattern": (_is_regex, _for("string", re.search)),
    "minimum": (_is_number, _for("number", lambda bound, number: number >= bound)),
    "maximum": (_is_number, _for("number", lambda bound, number: number <= bound)),
}
