"""From a step's options as typed to its effective options."""

from __future__ import annotations

import copy
import datetime
import math
from collections.abc import Mapping
from typing import Any

from releasebuild.api.sizes import parse_size
from releasebuild.spec.model import Keys
from releasebuild.spec.quick import as_list
from releasebuild.spec.source import Source
from releasebuild.spec.variables import Variables


class OptionReader:
    """Walks options beside their schema. `files` collects the values whose format is `file`."""

    def __init__(self, source: Source, variables: Variables) -> None:
        self._source = source
        self._variables = variables
        self.files: dict[Keys, str] = {}

    def expand(self, schema: Any, value: Any, keys: Keys) -> Any:
        """The value to validate: JSON data, with variables replaced and a lone string made the list it stands for."""
        schema = schema if isinstance(schema, Mapping) else {}
        types = as_list(schema.get("type"))
        if isinstance(value, str) and "array" in types and "string" not in types:
            value = [value]
        if isinstance(value, str):
            return self._variables.expand(value, keys, pattern=schema.get("format") == "pattern")
        if isinstance(value, list):
            return [self.expand(schema.get("items"), item, (*keys, index)) for index, item in enumerate(value)]
        if isinstance(value, dict):
            return {
                self._variables.expand(key, (*keys, key)): self.expand(_property(schema, key), item, (*keys, key))
                for key, item in value.items()
            }
        if isinstance(value, datetime.date | datetime.time):
            return value.isoformat()
        if isinstance(value, float) and not math.isfinite(value):
            self._source.problem(keys, f"must be finite, not {value}")
        return value

    def complete(self, schema: Any, value: Any, keys: Keys) -> Any:
        """The expanded value with its defaults filled in and its sizes in bytes."""
        if not isinstance(schema, Mapping) or value is None:
            return value
        if schema.get("format") == "size":
            return self._size(value, keys)
        if schema.get("format") == "file" and isinstance(value, str):
            self.files[keys] = value
        if isinstance(value, list):
            return [self.complete(schema.get("items"), item, (*keys, index)) for index, item in enumerate(value)]
        if isinstance(value, dict):
            value = dict(value)
            for key, part in schema.get("properties", {}).items():
                if key not in value and isinstance(part, Mapping) and "default" in part:
                    value[key] = copy.deepcopy(part["default"])
            return {key: self.complete(_property(schema, key), item, (*keys, key)) for key, item in value.items()}
        return value

    def _size(self, value: object, keys: Keys) -> int:
        try:
            return parse_size(value)
        except ValueError:
            self._source.problem(keys, f"is not a size: {value!r}", 'write bytes, or a string like "5GB" or "512MiB"')
            return 0


def _property(schema: Mapping[str, Any], key: str) -> Any:
    return schema.get("properties", {}).get(key, schema.get("additionalProperties"))
