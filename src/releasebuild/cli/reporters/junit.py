"""A JUnit XML report, with a test case for each step."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from releasebuild.api.errors import Message
from releasebuild.api.wording import printable
from releasebuild.engine.report.results import Result, StepResult


def write(result: Result, spec: str, path: str) -> None:
    """Problems that belong to no step get a case named after the spec, so no failed run has a green report."""
    suite = Element("testsuite", name="releasebuild")
    if result.errors:
        case = _case(suite, spec, spec)
        _add_problem(case, "error" if result.status == "invalid" else "failure", result.errors)
    for name, step in result.steps.items():
        _describe(_case(suite, spec, name), step, dry_run=result.status == "ok")
    suite.set("tests", str(len(suite)))
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(suite.findall(f"*/{tag}"))))
    root = Element("testsuites")
    root.append(suite)
    indent(root)
    os.makedirs(os.path.dirname(path) or os.curdir, exist_ok=True)
    ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _case(suite: Element, spec: str, name: str) -> Element:
    return SubElement(suite, "testcase", classname="releasebuild", name=printable(name), file=printable(spec))


def _describe(case: Element, step: StepResult, *, dry_run: bool) -> None:
    case.set("time", f"{step.seconds:.3f}")
    if step.line is not None:
        case.set("line", str(step.line))
    if step.status == "failed":
        _add_problem(case, "failure", step.errors)
    elif step.status == "skipped" or (step.status == "out-of-date" and dry_run):
        SubElement(case, "skipped", message=printable(step.reasons[0]))
    elif step.status == "out-of-date":
        _add_problem(case, "failure", [Message(f"out of date: {reason}") for reason in step.reasons])
    if step.warnings:
        SubElement(case, "system-err").text = _text(step.warnings)


def _add_problem(case: Element, tag: str, messages: Sequence[Message]) -> None:
    SubElement(case, tag, message=printable(messages[0].lines()[0])).text = _text(messages)


def _text(messages: Iterable[Message]) -> str:
    """XML 1.0 cannot hold most control characters, even escaped."""
    return "\n".join(printable(line) for message in messages for line in message.lines())
