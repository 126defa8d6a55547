"""From a step's options as typed to its effective options. Each pass is made by `json_schema.rewrite`."""

import datetime
import json
import math
from typing import Any

from releasebuild.api.pins import without_secrets
from releasebuild.api.sizes import parse_size
from releasebuild.formats.text.json_schema import Keys, Schema, as_list, as_table
from releasebuild.spec.source import SpecText
from releasebuild.spec.variables import Variables, filled_in, is_reference

FILE_FORMATS = ("file", "files")


class OptionReader:
    """`files` collects the values whose format is `file` or `files`, each with its format."""

    def __init__(self, source: SpecText, variables: Variables) -> None:
        self._source = source
        self._variables = variables
        self.files: dict[Keys, tuple[str, str]] = {}
        self.has_urls = False

    def expand(self, schema: Schema, value: Any, keys: Keys) -> Any:
        """The value to validate: JSON data, with variables replaced and a string made what it stands for."""
        if isinstance(value, str):
            if "array" in (types := as_list(schema.get("type"))) and "string" not in types:
                return [value]
            paths = "start" if schema.get("format") in FILE_FORMATS else schema.get("x-paths")
            text = self._variables.expand(value, keys, pattern=schema.get("format") == "pattern", paths=paths)
            if schema.get("format") == "remote":
                self.has_urls = True
                self._variables.keep_secret(value, text)
            value = (
                _number_or_switch(text) if "type" in schema and "string" not in types and is_reference(value) else text
            )
        if isinstance(value, dict):
            return {self._variables.expand(key, (*keys, key)): item for key, item in value.items()}
        if isinstance(value, float) and not math.isfinite(value):
            self._source.problem(keys, f"must be finite, not {value}")
        return value.isoformat() if isinstance(value, datetime.date | datetime.time) else value

    def complete(self, schema: Schema, value: Any, keys: Keys) -> Any:
        """The expanded value with its defaults filled in and its sizes in bytes."""
        if schema.get("format") == "size" and value is not None:
            try:
                return parse_size(value)
            except ValueError:
                hint = 'write bytes, or a string like "5GB" or "512MiB"'
                self._source.problem(keys, f"is not a size: {value!r}", hint)
        elif schema.get("format") in FILE_FORMATS and isinstance(value, str):
            self.files[keys] = value, schema["format"]
        elif isinstance(value, dict):
            absent = {key: as_table(part) for key, part in schema.get("properties", {}).items() if key not in value}
            return value | {key: part["default"] for key, part in absent.items() if "default" in part}
        return value

    def hide_secrets(self, schema: Schema, value: Any, keys: Keys) -> Any:
        """The complete value as the lock may have it."""
        return without_secrets(value) if schema.get("format") == "remote" and isinstance(value, str) else value

    def localise(self, schema: Schema, value: Any, keys: Keys) -> Any:
        """The complete value with this machine's paths."""
        return filled_in(value, self._source.file.paths) if "x-paths" in schema and isinstance(value, str) else value


def _number_or_switch(text: str) -> Any:
    """Any other text stays as it is, for validation to report."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    return value if isinstance(value, int | float) else text
