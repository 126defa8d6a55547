"""Which paths an input entry selects, and what it calls them."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Literal, NamedTuple

from releasebuild.api.patterns import Glob, Patterns
from releasebuild.engine.files.places import PRIVATE_PREFIX
from releasebuild.spec.model import InputEntry, below, tidy

State = frozenset[int] | None
"""How far a path has got through the glob. None once it has matched, when all below it is selected."""

COMPILED = (".pyc", ".pyo")
_SPECIAL_ENDS = (*COMPILED, "__pycache__", ".lock", ".html")

Refusal = Literal["unmatched", "litter", "excluded", "hidden"]


class Selector(NamedTuple):
    base: str
    """The path up to the first wildcard."""
    name: str
    """What the base is called. Empty where names start below it."""
    glob: Glob | None
    exclude: Patterns
    hidden: bool

    @classmethod
    def of(cls, entry: InputEntry, exists: Callable[[str], bool]) -> Selector:
        """`exists` decides whether a part that looks like a wildcard is a plain name."""
        texts, patterns = entry.text.split("/"), entry.pattern.split("/")
        top = "/" if entry.text.startswith("/") else entry.root or ""
        exclude = Patterns(entry.exclude)
        for index, pattern in enumerate(patterns):
            literal = "/".join(filter(None, texts[:index]))
            if _is_glob(pattern, texts[index]) and not exists(below(below(top, literal), texts[index])):
                glob = Glob([segment for segment in patterns[index:] if segment != "."])
                return cls(below(top, literal) or ".", literal if entry.root else "", glob, exclude, entry.hidden)
        return cls(entry.path, tidy(entry.text) if entry.root else name_of(entry.text), None, exclude, entry.hidden)

    @property
    def start(self) -> State:
        return self.glob.start if self.glob else None

    def enter(self, state: State, relative: str, *, folder: bool) -> State | Refusal:
        """The state at a path below the base, from its parent's, or why the path is not selected."""
        part = relative.rpartition("/")[2]
        named = False
        if self.glob is not None and state is not None:
            # As in a shell, a pattern that spells out the dot means a dot file.
            named = any(self.glob.segments[index].startswith(".") for index in state)
            state = self.glob.advance(state, part)
            if self.glob.matched(state):
                state = None
            elif not (state and folder):
                return "unmatched"
        if part in (".git", "__pycache__") or part.startswith(PRIVATE_PREFIX) or part.endswith(COMPILED):
            return "litter"
        if self.exclude and self.exclude.matches(below(self.name, relative), folder=folder):
            return "excluded"
        if part.startswith(".") and not (self.hidden or named):
            return "hidden"
        return state

    def takes_all(self, state: State) -> bool:
        """Whether `enter` takes every ordinary name in a folder with this state."""
        return state is None and not self.exclude

    def reaches(self, relative: str, *, folder: bool) -> bool:
        """Whether it selects this file below its base, or could select something in this folder."""
        if not relative:
            return (folder or self.glob is None) and not self.excludes_base(folder=folder)
        parts = relative.split("/")
        state = self.start
        for depth in range(1, len(parts) + 1):
            entered = self.enter(state, "/".join(parts[:depth]), folder=folder or depth < len(parts))
            if isinstance(entered, str):
                return False
            state = entered
        return True

    def excludes_base(self, *, folder: bool) -> bool:
        return self.name not in ("", ".") and self.exclude.matches(self.name, folder=folder)


def is_ordinary(name: str) -> bool:
    """Whether a file with this name is certainly not hidden, litter, a lock or a report."""
    return name[0] != "." and not name.endswith(_SPECIAL_ENDS)


def name_of(path: str) -> str:
    """What `cp -r` calls a path in its target folder. Empty where it copies only the contents."""
    if named := re.fullmatch(r"\$\{([^{}/]+)\}", path):  # its value differs between machines
        return named[1]
    name = path.rpartition("/")[2]
    return "" if name in (".", "..") else name


def _is_glob(pattern: str, text: str) -> bool:
    """Whether the user typed a wildcard, escaped or not. One that a variable brings is escaped only in `pattern`."""
    escaped = re.compile(r"\[([*?[])\]")
    return any(character in escaped.sub("", pattern) for character in "*?[") or escaped.sub(r"\1", pattern) != text
