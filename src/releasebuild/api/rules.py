"""The class that a plugin subclasses to add a check to a gate."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal, TypeAlias

from releasebuild.api.errors import FileName
from releasebuild.api.files import InputFile

Severity: TypeAlias = Literal["error", "warning", "note"]
"""An error fails the gate. A warning fails it only under `--strict`. A note is only shown."""

RULESETS = ("0.2", "0.3")
"""The values of a spec's `ruleset`. The first is the default."""


@dataclass(frozen=True)
class Finding:
    """One thing that a rule found. `hint` and `severity` are the rule's, unless they are given here."""

    message: str
    file: FileName | None = None
    _: KW_ONLY
    hint: str | None = None
    severity: Severity | None = None


class Rule(ABC):
    """One check of a gate. The subclass's docstring says what is wrong, and why that matters."""

    name: ClassVar[str]
    """What a spec writes in `rules` and `ignore`."""
    gate: ClassVar[str | tuple[str, ...]]
    """The step that runs it, such as `release-check`, or several."""
    severity: ClassVar[Severity] = "error"
    hint: ClassVar[str | None] = None
    """How to fix it."""
    since: ClassVar[str] = RULESETS[0]
    """The first `ruleset` that has it. Under an older one, its warnings are only notes."""

    @abstractmethod
    def check(self, release: Any) -> Iterable[Finding]:
        """Yield what is wrong. `release.files` are the gate's inputs, and each gate adds what it has read."""

    @classmethod
    def gates(cls) -> tuple[str, ...]:
        return (cls.gate,) if isinstance(cls.gate, str) else tuple(cls.gate)


@dataclass(frozen=True, slots=True)
class Row:
    """A row of a table, by column, or a sample of a shard or of loose files, by extension."""

    file: InputFile
    values: Mapping[str, Any]


class RowRule(Rule):
    """A rule of `data-check` that sees every row while the gate reads it, perhaps in another process."""

    gate = "data-check"

    @abstractmethod
    def check_row(self, row: Row) -> Iterable[Finding]:
        """Yield what is wrong with this row. The gate adds its file and its key."""

    def check(self, release: Any) -> Iterable[Finding]:
        return ()
