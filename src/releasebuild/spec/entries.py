"""From `inputs` lists and named sets to flat entries."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass, field
from typing import Any

from releasebuild.api.pins import without_secrets
from releasebuild.formats.text.json_schema import Keys, as_list
from releasebuild.spec.model import InputEntry, declared_name, tidy
from releasebuild.spec.source import MAX_DEPTH, SpecText
from releasebuild.spec.variables import UnboundError, Variables, escape

MAX_BORROWED = 100_000


def path_entry(text: str, pattern: str, **details: Any) -> InputEntry:
    # As for `cp -r`, a final `/.` means the folder's contents, so tidying keeps it.
    end = "/." if text.rstrip("/").endswith("/.") and tidy(text) not in (".", "/") else ""
    # As in a shell, `*/` means only the folders.
    end = "/**" if re.search(r"(?<!\*)\*[^/*\]]*/+$", pattern) else end
    return InputEntry(tidy(text) + end, tidy(pattern) + end, **details)


@dataclass(frozen=True)
class EntryReader:
    _source: SpecText
    _variables: Variables
    _sets: MutableMapping[str, list[InputEntry]] = field(default_factory=dict)
    _reading: list[str] = field(default_factory=list)

    def bound(self, binding: Mapping[str, str]) -> EntryReader:
        """The reader for an instance."""
        return EntryReader(self._source, self._variables.bound(binding), ChainMap({}, self._sets))

    def check_sets(self, binding: Mapping[str, str]) -> None:
        """Read every set, used or not, for its mistakes. Those that no instance changes are kept for all."""
        instance = self.bound(binding)
        for name in self._source.document.get("inputs", {}):
            try:
                self._named_set(name, ("inputs", name))
            except UnboundError:
                instance._named_set(name, ("inputs", name))

    def read(self, typed: str | list[str], keys: Keys, **details: Any) -> list[InputEntry]:
        entries, borrowed = [], 0
        for text in as_list(typed):
            expanded = self._variables.expand_path(text, keys)
            if text.startswith("@"):
                entries += (found := self._reference(expanded, keys, **details))
                borrowed += len(found)
                # Sets that exclude different names from the same sets double their entries with each level.
                if self._reading and borrowed > MAX_BORROWED:
                    self._source.problem(keys, f"takes more entries from sets than the limit of {MAX_BORROWED:,}")
                    return []
            elif self._is_url(expanded, keys):
                continue
            elif expanded:
                pattern = self._variables.expand(text, keys, pattern=True, paths="start")
                entries.append(path_entry(expanded, pattern, **details))
            else:
                self._source.problem(keys, f"has an entry, {text}, that is empty once its variables are replaced")
        return entries

    def for_option(self, text: str, keys: Keys, *, one_file: bool) -> list[InputEntry]:
        """The entry for an option that names files, by a path or as `@name`."""
        if self._is_url(text, keys):
            return []
        pattern = escape(text) if one_file else text
        entries = self._reference(text, keys) if text.startswith("@") else [path_entry(text, pattern)]
        if len(entries) > 1:
            wanted = "one file" if one_file else "one file, folder or glob"
            self._source.problem(keys, f"must name {wanted}, and {text} has {len(entries)} entries")
        return [entry._replace(file_only=one_file, optional=False) for entry in entries[:1]]

    def excluding(
        self, entries: list[InputEntry], typed: str | list[str], keys: Keys, *, hidden: bool
    ) -> list[InputEntry]:
        patterns = tuple(self._variables.expand(text, keys, pattern=True) for text in as_list(typed))
        return [
            entry._replace(exclude=entry.exclude + patterns, hidden=entry.hidden or hidden)
            for entry in dict.fromkeys(entries)
        ]

    def _reference(self, text: str, keys: Keys, *, root: str | None = None, optional: bool = False) -> list[InputEntry]:
        name, sets, steps = text[1:], *(self._source.document.get(key, {}) for key in ("inputs", "steps"))
        if root is not None:
            self._source.problem(keys, f"cannot hold {text}, because the set has a root")
        elif declared_name(name) in steps:
            return [InputEntry(text, text, step=name, optional=optional)]
        elif name in sets:
            return [entry._replace(optional=entry.optional or optional) for entry in self._named_set(name, keys)]
        else:
            hint = self._source.suggest(text, (f"@{known}" for known in (*sets, *steps)))
            self._source.problem(keys, f"names {text}, which is neither an input nor a step", hint)
        return []

    def _named_set(self, name: str, asked_at: Keys) -> list[InputEntry]:
        if name in self._reading:
            self._source.problem(asked_at, f"includes itself: {' -> '.join([*self._reading, name])}")
        elif len(self._reading) >= MAX_DEPTH:
            self._source.problem(asked_at, f"is nested in more sets than the limit of {MAX_DEPTH}")
        elif name not in self._sets:
            self._reading.append(name)
            try:
                self._sets[name] = self._read_set(self._source.document["inputs"][name], ("inputs", name))
            finally:
                self._reading.pop()
        return self._sets.get(name, [])

    def _read_set(self, typed: Any, keys: Keys) -> list[InputEntry]:
        if not isinstance(typed, dict):
            return list(dict.fromkeys(self.read(typed, keys)))
        root = tidy(self._variables.expand_path(typed["root"], (*keys, "root"))) if "root" in typed else None
        everything = ["."] if root is not None and "optional" not in typed else []
        entries = self.read(typed.get("include", everything), (*keys, "include"), root=root)
        entries += self.read(typed.get("optional", []), (*keys, "optional"), root=root, optional=True)
        for entry in entries:
            if root is not None and (self._is_absolute(entry.text) or ".." in entry.text.split("/")):
                self._source.problem(keys, f"has an entry, {entry.text}, that leaves its root")
        return self.excluding(entries, typed.get("exclude", []), (*keys, "exclude"), hidden=typed.get("hidden", False))

    def _is_url(self, text: str, keys: Keys) -> bool:
        """Also reports it."""
        if is_url := bool(re.match(r"[a-zA-Z][\w+.-]*://", text)):
            url = without_secrets(text)
            step = f'  [steps.remote]\n  uses = "download"\n  url = "{url}"\n  output = "downloads/remote"'
            self._source.problem(keys, f"has a URL, {url}", f'download it in a step, and write "@remote" here:\n{step}')
        return is_url

    def _is_absolute(self, path: str) -> bool:
        return path.startswith(("/", *(f"${{{name}}}" for name in self._source.file.paths)))
