"""Patterns over tensor names. Unlike those over paths, `*` runs across dots and slashes."""

import fnmatch
import re
from collections.abc import Iterable


class TensorPatterns:
    """Matches names, and knows which patterns have matched none so far."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._matchers = {pattern: re.compile(fnmatch.translate(pattern)).match for pattern in patterns}
        self._used: set[str] = set()

    def matches(self, *names: str) -> bool:
        """Whether a pattern matches any of the names that one tensor goes by."""
        found = [pattern for pattern, match in self._matchers.items() if pattern in names or any(map(match, names))]
        self._used.update(found)
        return bool(found)

    @property
    def unused(self) -> list[str]:
        return [pattern for pattern in self._matchers if pattern not in self._used]
