"""How a step runs rules and reports their findings, and how a spec accepts a finding by its name."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import releasebuild.api as rb
from releasebuild.api.errors import Message, ReleaseError
from releasebuild.api.rules import RULESETS, Severity
from releasebuild.api.wording import suggest
from releasebuild.checks.catalogue import built_in_rules
from releasebuild.formats.errors import FormatError

IGNORE = {
    "type": "array",
    "items": {"type": "string", "format": "finding"},
    "default": [],
    "description": "Names of findings to accept. A message ends with its finding's name, in brackets.",
}
RULES = {"type": "array", "items": {"type": "string"}, "description": "Names of plugins' rules to run as well."}


class Found(NamedTuple):
    """A finding with its rule's details. It is JSON data, so a task can return it and the lock can keep it."""

    rule: str
    severity: Severity
    message: str
    file: str | None
    hint: str | None
    since: str

    @classmethod
    def of(cls, rule: type[rb.Rule], finding: rb.Finding) -> Found:
        if not isinstance(finding, rb.Finding):
            raise rb.StepError(f"the rule {rule.name} yields {finding!r}", hint="yield rb.Finding(message, file=file)")
        file = finding.file.spelled if isinstance(finding.file, rb.InputFile) else finding.file
        severity, hint = finding.severity or rule.severity, finding.hint or rule.hint
        path = None if file is None else os.fspath(file)
        return cls(rule.name, severity, str(finding.message), path, hint, rule.since)

    @property
    def text(self) -> str:
        headline, line_break, details = self.message.partition("\n")
        return f"{headline} [{self.rule}]{line_break}{details}"


class Gate(rb.Step):
    """A step that has rules. It has the option `ignore`, and may have `rules`."""

    since = RULESETS[0]
    """The first `ruleset` that has this step. Its rules of that age apply to every spec."""

    def configure(self, setup: rb.Setup) -> None:
        if self.since < RULESETS[-1]:
            setup.track_ruleset()
        added = setup.options.get("rules", [])
        for name in added:
            if self.name not in (rule := setup.track_rule(name)).gates():
                raise rb.OptionError("rules", f"names {name}, which is a rule of {' and '.join(rule.gates())}")
        if ignored := [name for name in setup.options["ignore"] if name not in added]:
            known = [*(rule.name for rule in built_in_rules(self.name)), *added]
            if unknown := next((name for name in ignored if name not in known), None):
                raise rb.OptionError("ignore", f'cannot be "{unknown}"', hint=suggest(unknown, known))

    def rules(self, task: rb.Task) -> list[type[rb.Rule]]:
        """The built-in ones, then the plugins'."""
        return [*built_in_rules(self.name), *task.plugin_rules]

    def report(self, ctx: rb.Context, found: Iterable[Sequence[Any]]) -> bool:
        """Fail, warn or note, once for each `Found`. Returns whether nothing failed."""
        passed = True
        for each in dict.fromkeys(Found(*fields) for fields in found):
            if each.rule in ctx.options.get("ignore", ()):
                continue
            if each.severity == "error":
                passed = ctx.check(False, each.text, file=each.file, hint=each.hint)
            elif each.severity == "warning" and each.since <= ctx.options.get("ruleset", self.since):
                ctx.warn(each.text, file=each.file, hint=each.hint)
            else:
                later = f' (a warning with ruleset = "{each.since}")' if each.severity == "warning" else ""
                ctx.info(": ".join(filter(None, [each.file, each.text + later])))
        return passed

    def judge(self, ctx: rb.Context, release: object) -> bool:
        """Run all rules, and report what they find. Returns whether nothing failed."""
        return self.report(ctx, find(self.rules(ctx), release))


def find(rules: Iterable[type[rb.Rule]], release: object) -> Iterator[Found]:
    for rule in rules:
        with blaming(rule):
            found = [Found.of(rule, finding) for finding in rule().check(release) or ()]
        yield from found


@contextmanager
def blaming(rule: type[rb.Rule]) -> Iterator[None]:
    """A bug in a plugin's rule is not the gate's."""
    try:
        yield
    except (ReleaseError, FormatError, OSError, MemoryError):
        raise
    except Exception as error:
        if rule.__module__.startswith("releasebuild."):
            raise
        import traceback

        message, hint = f"the rule {rule.name} raised {type(error).__name__}: {error}", "this is a bug in its plugin"
        raise ReleaseError(Message(message, hint=hint, traceback=traceback.format_exc())) from None
