"""JSON Schema validation, with the findings put in TOML's words."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from releasebuild.api.wording import suggest
from releasebuild.formats.text.json_schema import Keys, accepts, as_list, validator
from releasebuild.spec.source import SpecText

if TYPE_CHECKING:
    from jsonschema import ValidationError

_TYPE_NAMES = {
    "array": "a list",
    "boolean": "true or false",
    "integer": "a whole number",
    "number": "a number",
    "object": "a table",
    "string": "a string",
}
_FOR_LIST_OR_TABLE: dict[object, str] = {
    "vars": "a list of values belongs under [matrix]",
    "matrix": "every combination of plain values is built; a setting for each can be a var, as in ${run_${size}}",
}
_BELONGS = {
    "plugins": "move it to the top of the spec, above the first table",
    "ruleset": "move it to the top of the spec, above the first table",
    "name": "put it under [release]",
    "version": "put it under [release]",
}


def validate(
    source: SpecText,
    keys: Keys,
    schema: Mapping[str, Any],
    value: Any,
    *,
    unknown: str = "a known key",
    neighbours: Iterable[str] = (),
    reported: Collection[Keys] = (),
) -> bool:
    """Report each way in which the value at these keys breaks the schema, and say whether it is valid.

    `unknown` is what an unknown key of the value is not, and `neighbours` are further spellings to suggest for it.
    Nothing more is said of the keys that are `reported`.
    """
    if accepts(schema, value):
        return True
    errors = list(validator(schema).iter_errors(value))
    for error in errors:
        where = (*keys, *error.absolute_path)
        if error.validator == "additionalProperties":
            top = where == keys
            _report_unknown(source, where, error, unknown if top else "a known key", neighbours if top else ())
        elif where not in reported:
            _report(source, where, error)
    return not errors


def _report_unknown(source: SpecText, keys: Keys, error: ValidationError, noun: str, neighbours: Iterable[str]) -> None:
    schema: Any = error.schema
    table: Any = error.instance
    known = [*schema.get("properties", ()), *neighbours]
    for key in table:
        if key not in known and not any(re.search(pattern, key) for pattern in schema.get("patternProperties", ())):
            is_misplaced = key in ("plugins", "ruleset") or (not keys and key in _BELONGS)
            source.problem((*keys, key), f"is not {noun}", _BELONGS[key] if is_misplaced else suggest(key, known))


def _report(source: SpecText, keys: Keys, error: ValidationError) -> None:
    expected: Any = error.validator_value
    value: Any = error.instance
    shown = json.dumps(value, default=str, ensure_ascii=False)[:80]
    if error.validator == "required":
        for key in expected:
            if key not in value:
                source.problem((*keys, key), "is required")
    elif error.validator == "type":
        wanted = " or ".join(_TYPE_NAMES.get(name, name) for name in as_list(expected) if name != "null")
        hint: str | None
        if keys[0] in ("steps", "publish") and len(keys) <= 2:
            hint = f"give each one a table with a name: [{keys[0]}.NAME]"
        elif isinstance(value, list | dict):
            hint = _FOR_LIST_OR_TABLE.get(keys[0]) if len(keys) > 1 else None
        else:
            hint = "put it in quotes" if "string" in expected else None
        source.problem(keys, f"must be {wanted}, not {shown}", hint)
    elif error.validator == "enum":
        source.problem(keys, f"cannot be {shown}", suggest(str(value), map(str, expected)))
    elif error.validator in ("minLength", "minItems", "minProperties") and expected == 1:
        source.problem(keys, "must not be empty")
    else:
        source.problem(keys, f"is not valid: {error.message}")
