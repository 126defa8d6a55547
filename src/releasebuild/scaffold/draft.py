"""A spec as it is being written: commented TOML, in which every name stays text."""

from __future__ import annotations

import json
import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from releasebuild.api.errors import Message, StepError
from releasebuild.api.wording import printable
from releasebuild.spec.variables import escape

Value: TypeAlias = "str | float | Sequence[Value] | Mapping[str, Value]"

_WIDTH = 100
_NOT_UTF8 = re.compile("[\ud800-\udfff]")


class WithVariables(str):
    """Text in which `${...}` is meant."""


class Draft:
    def __init__(self) -> None:
        self.warnings: list[Message] = []
        """What the user should look at, since no rule can settle it."""
        self.tips: list[str] = []
        """What else the user could have, which is no reason for a warning."""
        self.used: set[str] = set()
        """The paths of the files that go into the release."""
        self.templates: dict[str, str] = {}
        """The files to write beside the spec."""
        self.gates: list[str] = []
        """The steps that the checksums wait for."""
        self._lines: list[str] = []

    @property
    def text(self) -> str:
        return "".join(f"{line}\n" for line in self._lines)

    def table(self, header: str, comment: str = "", **values: Value) -> None:
        self._lines.append("")
        self.comment(comment)
        self._lines.append(f"[{header}]")
        self.set(**values)

    def gate(self, name: str, comment: str, **values: Value) -> None:
        self.table(f"steps.{name}", comment, **values)
        self.gates.append(name)

    def set(self, **values: Value) -> None:
        for key, value in values.items():
            line = f"{key} = {_toml(value)}"
            if len(line) > _WIDTH and isinstance(value, list):
                line = "\n".join([f"{key} = [", *(f"    {_toml(item)}," for item in value), "]"])
            self._lines.append(line)

    def set_given(self, **values: Value | None) -> None:
        """Set those that are not empty."""
        self.set(**{key: value for key, value in values.items() if value})

    def offer(self, key: str, value: Value) -> None:
        """A setting that is commented out."""
        self._lines.append(f"# {key} = {_toml(value)}")

    def offer_table(self, header: str, comment: str, **values: Value) -> None:
        self._lines.append("")
        self.comment(comment)
        self._lines.append(f"# [{header}]")
        for key, value in values.items():
            self.offer(key, value)

    def comment(self, text: str) -> None:
        lines = textwrap.wrap(printable(text), _WIDTH, break_long_words=False, break_on_hyphens=False)
        self._lines += (f"# {line}" for line in lines)

    def warn(self, text: str, lines_to_copy: Sequence[str] = ()) -> None:
        self.warnings.append(Message("\n".join([printable(text), *lines_to_copy])))
        self.comment(f"CHECK: {text}")
        self._lines += (f"#   {printable(line)}" for line in lines_to_copy)


def entry(path: str) -> str:
    """The input entry for a path that exists, which is therefore no glob."""
    return f"./{path}" if path.startswith("@") else path


def pattern(name: str) -> str:
    """The `.gitignore` pattern for just this name. TOML cannot hold a stray byte, so `?` stands for it."""
    return "/" + _NOT_UTF8.sub("?", escape(name.replace("\\", "\\\\")))


def _toml(value: Value) -> str:
    if isinstance(value, bool | int | float):
        return json.dumps(value)
    if isinstance(value, str):
        if _NOT_UTF8.search(value):
            raise StepError("has a name that is not UTF-8, so a spec cannot hold it", file=value, hint="rename it")
        text = value if isinstance(value, WithVariables) else value.replace("$", "$$")
        if "\\" in text and "'" not in text and text.isprintable():
            return f"'{text}'"
        # JSON's escapes are TOML's too, and TOML wants one more.
        return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{_key(key)} = {_toml(item)}" for key, item in value.items()) + " }"
    return "[" + ", ".join(map(_toml, value)) + "]"


def _key(key: str) -> str:
    return key if re.fullmatch(r"[\w-]+", key, re.ASCII) else _toml(WithVariables(key))
