"""Patterns over `/`-separated names, as in `.gitignore`."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import NamedTuple


class Glob:
    """A sequence of path segments with wildcards, where `**` is any number of segments.

    A *state* is the set of segments that may match next, so a folder walk can advance it one name at a time, and no
    pattern takes more than linear time in the depth.
    """

    def __init__(self, segments: Sequence[str]) -> None:
        # A final `**` means everything below the folder, not the folder itself.
        self.segments = [*segments, "*"] if segments and segments[-1] == "**" else list(segments)
        self._matchers = [re.compile(fnmatch.translate(segment)).match for segment in self.segments]
        self.start = self._closure({0})

    def advance(self, state: frozenset[int], name: str) -> frozenset[int]:
        """The state after one more path segment. It is empty once nothing can match."""
        return self._closure(
            {
                index if self.segments[index] == "**" else index + 1
                for index in state
                if index < len(self.segments) and self._matchers[index](name)
            }
        )

    def matched(self, state: frozenset[int]) -> bool:
        return len(self.segments) in state

    def last_matcher(self, state: frozenset[int]) -> Callable[[str], object] | None:
        """What one more segment must satisfy to complete a match, if one is enough."""
        return self._matchers[-1] if len(self.segments) - 1 in state else None

    def _closure(self, state: set[int]) -> frozenset[int]:
        for index in list(state):
            while index < len(self.segments) and self.segments[index] == "**":
                index += 1
                state.add(index)
        return frozenset(state)


class _Rule(NamedTuple):
    glob: Glob
    negated: bool
    folders_only: bool


class _Folder(NamedTuple):
    matched: bool
    states: Sequence[frozenset[int]]
    endings: Sequence[tuple[Callable[[str], object], _Rule]]
    """The rules that can match a name in it, the last first."""

    def takes(self, name: str, folder: bool) -> bool:
        for matches, rule in self.endings:
            if matches(name) and (folder or not rule.folders_only):
                return not rule.negated
        return self.matched


class Patterns:
    """A list of `.gitignore` patterns.

    One without a `/` matches at any depth, one that ends in `/` matches folders only, a matched folder takes in all
    below it, and `!` takes a match back.
    """

    def __init__(self, patterns: Iterable[str], *, ignore_case: bool = False) -> None:
        self._ignore_case = ignore_case
        self._rules = [_parse(text.lower() if ignore_case else text) for text in patterns if text.strip("/")]
        self._folders = {"": self._folder([rule.glob.start for rule in self._rules])}

    def __bool__(self) -> bool:
        return bool(self._rules)

    def matches(self, name: str, *, folder: bool = False) -> bool:
        parent, _, base = (name.lower() if self._ignore_case else name).rpartition("/")
        if parent not in self._folders:
            self._folders[parent] = reduce(self._descend, parent.split("/"), self._folders[""])
        return self._folders[parent].takes(base, folder)

    def _descend(self, parent: _Folder, name: str) -> _Folder:
        if parent.takes(name, folder=True):
            return _Folder(True, (), ())
        pairs = zip(self._rules, parent.states, strict=True)
        return self._folder([rule.glob.advance(state, name) for rule, state in pairs])

    def _folder(self, states: Sequence[frozenset[int]]) -> _Folder:
        pairs = zip(reversed(self._rules), reversed(states), strict=True)
        return _Folder(
            False, states, [(last, rule) for rule, state in pairs if (last := rule.glob.last_matcher(state))]
        )


def _parse(text: str) -> _Rule:
    negated = text.startswith("!")
    text = text.removeprefix("!").replace("[^", "[!")
    text = re.sub(r"\\(.)", lambda match: f"[{match[1]}]" if match[1] in "*?[" else match[1], text)
    segments = [segment for segment in text.split("/") if segment not in ("", ".")]
    anchored = "/" in text.rstrip("/")
    return _Rule(Glob(segments if anchored else ["**", *segments]), negated, text.endswith("/"))
