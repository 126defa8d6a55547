"""From `inputs` lists and named sets to flat entries."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any

from releasebuild.api.wording import suggest
from releasebuild.formats.text.json_schema import Keys, as_list
from releasebuild.spec.model import Entry, tidy
from releasebuild.spec.source import MAX_DEPTH, Source
from releasebuild.spec.variables import Variables, escape


def path_entry(text: str, pattern: str, **details: Any) -> Entry:
    # As for `cp -r`, a final `/.` means the folder's contents, so tidying keeps it.
    end = "/." if text.rstrip("/").endswith("/.") and tidy(text) not in (".", "/") else ""
    # As in a shell, `*/` means only the folders.
    end = "/**" if re.search(r"(?<!\*)\*[^/*\]]*/+$", pattern) else end
    return Entry(tidy(text) + end, tidy(pattern) + end, **details)


class EntryReader:
    def __init__(self, source: Source, variables: Variables, sets: Mapping[str, Any], steps: Collection[str]) -> None:
        self._source = source
        self._variables = variables
        self._typed_sets = sets
        self._steps = steps
        self._sets: dict[str, list[Entry]] = {}
        self._reading: list[str] = []
        for name in sets:  # also those that no step uses, for their mistakes
            self._named_set(name, ("inputs", name))

    def read(self, typed: str | list[str], keys: Keys, **details: Any) -> list[Entry]:
        entries = []
        for text in as_list(typed):
            expanded = self._variables.expand_path(text, keys)
            if text.startswith("@"):
                entries += self._reference(expanded, keys, **details)
            elif expanded:
                entries.append(path_entry(expanded, self._variables.expand(text, keys, pattern=True), **details))
            else:
                self._source.problem(keys, f"has an entry, {text}, that is empty once its variables are replaced")
        return entries

    def one_file(self, text: str, keys: Keys) -> list[Entry]:
        """The entry for an option that names a file, by its path or as `@name`."""
        entries = self._reference(text, keys) if text.startswith("@") else [path_entry(text, escape(text))]
        if len(entries) > 1:
            self._source.problem(keys, f"must name one file, and {text} has {len(entries)} entries")
        return [entry._replace(file_only=True, optional=False) for entry in entries[:1]]

    def excluding(self, entries: list[Entry], typed: str | list[str], keys: Keys, *, hidden: bool) -> list[Entry]:
        patterns = tuple(self._variables.expand(text, keys, pattern=True) for text in as_list(typed))
        return [
            entry._replace(exclude=entry.exclude + patterns, hidden=entry.hidden or hidden)
            for entry in dict.fromkeys(entries)
        ]

    def _reference(self, text: str, keys: Keys, *, root: str | None = None, optional: bool = False) -> list[Entry]:
        name = text[1:]
        if root is not None:
            self._source.problem(keys, f"cannot hold {text}, because the set has a root")
        elif name in self._steps:
            return [Entry(text, text, step=name, optional=optional)]
        elif name in self._typed_sets:
            return [entry._replace(optional=entry.optional or optional) for entry in self._named_set(name, keys)]
        else:
            hint = suggest(text, (f"@{known}" for known in (*self._typed_sets, *self._steps)))
            self._source.problem(keys, f"names {text}, which is neither an input nor a step", hint)
        return []

    def _named_set(self, name: str, asked_at: Keys) -> list[Entry]:
        if name in self._reading:
            self._source.problem(asked_at, f"includes itself: {' -> '.join([*self._reading, name])}")
        elif len(self._reading) >= MAX_DEPTH:
            self._source.problem(asked_at, f"is nested in more sets than the limit of {MAX_DEPTH}")
        elif name not in self._sets:
            self._reading.append(name)
            self._sets[name] = self._read_set(self._typed_sets[name], ("inputs", name))
            self._reading.pop()
        return self._sets.get(name, [])

    def _read_set(self, typed: Any, keys: Keys) -> list[Entry]:
        if not isinstance(typed, dict):
            return list(dict.fromkeys(self.read(typed, keys)))
        root = tidy(self._variables.expand_path(typed["root"], (*keys, "root"))) if "root" in typed else None
        everything = ["."] if root is not None and "optional" not in typed else []
        entries = self.read(typed.get("include", everything), (*keys, "include"), root=root)
        entries += self.read(typed.get("optional", []), (*keys, "optional"), root=root, optional=True)
        for entry in entries:
            if root is not None and (entry.text.startswith("/") or ".." in entry.text.split("/")):
                self._source.problem(keys, f"has an entry, {entry.text}, that leaves its root")
        return self.excluding(entries, typed.get("exclude", []), (*keys, "exclude"), hidden=typed.get("hidden", False))
