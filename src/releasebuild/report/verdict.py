"""Whether the release is ready, its steps, and what they found."""

from __future__ import annotations

import inspect
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from releasebuild.api.errors import Message
from releasebuild.api.wording import counted, listing
from releasebuild.checks.catalogue import built_in_rules
from releasebuild.data.records import as_text
from releasebuild.engine.plan.order import Graph
from releasebuild.engine.report.results import Result, StepResult
from releasebuild.spec.model import Spec, StepSpec, declared_name

_TONES = {"failed": "bad", "not built": "idle", "warns": "fair", "ok": "good"}
"""By a step's status, the worst first."""
_RULE = re.compile(r" \[([\w.-]+)\](?: \(a warning, with --strict\))?$", re.MULTILINE)
_MOST_INSTANCES = 40


class StepRow(NamedTuple):
    name: str
    uses: str
    status: str
    tone: str
    waits_for: Sequence[int]
    """How many rows above it each of those steps is."""


class FindingGroup(NamedTuple):
    severity: str
    tone: str
    step: str
    rule: str | None
    messages: Sequence[str]
    explanation: str | None
    hint: str | None


class Verdict(NamedTuple):
    status: str
    """`passed`, `failed` or `out-of-date`."""
    headline: str
    tone: str
    summary: str
    steps: Sequence[StepRow]
    findings: Sequence[FindingGroup]


def verdict_of(spec: Spec, checked: Result, last_failures: Mapping[str, StepResult]) -> Verdict:
    """A check runs no step, so the errors of a step that is not up to date are those of the last build."""
    statuses, findings = {}, list[FindingGroup]()
    for name, now in checked.steps.items():
        step = last_failures.get(name, now) if now.status == "out-of-date" else now
        is_built, errors = step.status == "up-to-date", step.errors
        statuses[name] = "failed" if errors else "not built" if not is_built else "warns" if step.warnings else "ok"
        findings += [*_groups(spec.steps[name], "error", errors), *_groups(spec.steps[name], "warning", step.warnings)]
    findings.sort(key=lambda group: group.severity)
    details = _rows(spec, statuses), findings
    failed, unbuilt = ([name for name in statuses if statuses[name] == status] for status in ("failed", "not built"))
    if failed:
        return Verdict("failed", "Failed", "bad", f"Do not publish this. What failed: {listing(failed, 5)}.", *details)
    if checked.status != "ok":
        causes = [*(f"{name}: {why}" for name in unbuilt for why in checked.steps[name].reasons), *checked.errors]
        summary = f"Run releasebuild, then write this report again. ({listing(map(str, causes), 2)})"
        return Verdict("out-of-date", "Out of date", "fair", summary, *details)
    summary = f"{counted(len(statuses), 'step')} succeeded on these exact files."
    if checked.unseen:
        summary += f" This machine lacks {counted(len(checked.unseen), 'file')}, so the lock was trusted."
    warnings = sum(len(group.messages) for group in findings)
    headline = f"Passed, with {counted(warnings, 'warning')}" if warnings else "Passed"
    return Verdict("passed", headline, "fair" if warnings else "good", summary, *details)


def _groups(step: StepSpec, severity: str, messages: Iterable[Message]) -> Iterator[FindingGroup]:
    by_rule = defaultdict(list)
    for message in messages:
        by_rule[named[1] if (named := _RULE.search(message.message)) else None].append(message)
    known = [*built_in_rules(step.step.name), *(code.load() for code in step.code.rules)] if by_rule else []
    explanations = {rule.name: " ".join(inspect.cleandoc(rule.__doc__ or "").split()) for rule in known}
    for rule, group in by_rule.items():
        texts = [as_text(_RULE.sub("", str(message)), 600) for message in group]
        tone = "bad" if severity == "error" else "fair"
        hint = group[0].hint and as_text(group[0].hint, 600)
        yield FindingGroup(severity, tone, step.name, rule, texts, explanations.get(rule or ""), hint)


def _rows(spec: Spec, statuses: Mapping[str, str]) -> list[StepRow]:
    """In a large matrix, a step's instances share a row. A line is left out if two others imply it."""
    label = declared_name if len(statuses) > _MOST_INSTANCES else str
    before: defaultdict[str, set[str]] = defaultdict(set)
    seen: defaultdict[str, Counter[str]] = defaultdict(Counter)
    uses = {}
    for name, edges in Graph.of(spec).before.items():
        before[label(name)].update(map(label, edges))
        seen[label(name)][statuses[name]] += 1
        uses[label(name)] = spec.steps[name].step.name
    place, rows = {name: number for number, name in enumerate(before)}, []
    for name, others in before.items():
        direct = others.difference(*(before[other] for other in others if other != name))
        distances = sorted(distance for other in direct if (distance := place[name] - place[other]) > 0)
        status, count = next(filter(seen[name].__contains__, _TONES)), seen[name].total()
        kind = uses[name] + (f", {count:,} times" if count > 1 else "")
        rows.append(StepRow(name, kind, status, _TONES[status], distances))
    return rows
