"""`${name}` in the spec's strings."""

from __future__ import annotations

import re
from collections.abc import Mapping

from releasebuild.api.errors import Message
from releasebuild.api.wording import suggest
from releasebuild.formats.text.json_schema import Keys
from releasebuild.spec.model import Release
from releasebuild.spec.source import Source

MAX_LENGTH = 100_000
MAX_CHAIN = 50

_REFERENCE = re.compile(r"\$(?:\$|\{([^{}]*)(\}?))")
_RELEASE_KEYS = ("name", "version")


def escape(text: str) -> str:
    """The pattern that matches just this text."""
    return re.sub(r"[*?[]", r"[\g<0>]", text)


class Variables:
    """The release's name and version, and its vars. They may refer to each other; a `--set` value is only text."""

    def __init__(self, source: Source, typed: Mapping[Keys, str], overrides: Mapping[str, str]) -> None:
        self._source = source
        self._typed = {str(keys[-1]): (keys, text) for keys, text in typed.items()}
        self._values = dict(overrides)
        self._expanding: list[str] = []
        for name in _RELEASE_KEYS:
            if ("vars", name) in typed:
                source.problem(("vars", name), "is reserved", f"set {name} under [release]")
        for name in overrides:
            if name not in self._typed:
                table = "release" if name in _RELEASE_KEYS else "vars"
                hint = suggest(name, self._typed, None) or f"declare it under [{table}]"
                source.add(Message(f"--set {name}: the spec has no such variable", hint=hint))

    def release(self) -> Release:
        values = {name: self._value(name, keys) for name, (keys, _) in sorted(self._typed.items())}
        return Release(values.pop("name", None), values.pop("version", None), values)

    def expand(self, text: str, keys: Keys, *, pattern: bool = False) -> str:
        """Replace the variables in the string at these keys. In a pattern, their values match only themselves."""
        length = len(text)

        def replace(match: re.Match[str]) -> str:
            nonlocal length
            if match[0] == "$$":
                return "$"
            if not match[2]:
                self._source.problem(keys, "has a ${ that is never closed", "write $$ for a dollar")
                return match[0]
            value = self._value(match[1], keys)
            length += len(value)
            if length > MAX_LENGTH:
                self._source.problem(keys, f"grows beyond the limit of {MAX_LENGTH:,} characters")
                return ""
            return escape(value) if pattern else value

        if "\0" in text:
            self._source.problem(keys, "holds a NUL character")
        return _REFERENCE.sub(replace, text.replace("\0", ""))

    def expand_path(self, text: str, keys: Keys) -> str:
        """An empty variable, as an unset one in CI gives, must not turn `${run}/*` into all of the machine."""
        path, first = self.expand(text, keys), _REFERENCE.match(text)
        if path.startswith("/") and first and first[2] and not self._value(first[1], keys):
            self._source.problem(keys, f"becomes the absolute path {path}, because {first[0]} is empty")
        return path

    def _value(self, name: str, asked_at: Keys) -> str:
        if name in self._values:
            return self._values[name]
        if name not in self._typed:
            hint = f"set {name} under [release]" if name in _RELEASE_KEYS else suggest(name, self._typed)
            hint = hint or "declare it under [vars], or write $$ for a dollar"
            self._source.problem(asked_at, f"uses ${{{name}}}, which is not defined", hint)
            return name
        if name in self._expanding:
            self._source.problem(asked_at, f"refers to itself: {' -> '.join([*self._expanding, name])}")
            return name
        if len(self._expanding) >= MAX_CHAIN:
            self._source.problem(asked_at, f"ends a chain of variables longer than the limit of {MAX_CHAIN}")
            return name
        keys, text = self._typed[name]
        self._expanding.append(name)
        self._values[name] = self.expand(text, keys)
        return self._values[self._expanding.pop()]
