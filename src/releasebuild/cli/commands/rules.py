"""List the rules of the gates, or explain one: why it matters, how to fix it, and how to accept it."""

from __future__ import annotations

import argparse
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from releasebuild.api.errors import InvalidError, Message
from releasebuild.api.rules import RULESETS
from releasebuild.api.wording import columns, suggest
from releasebuild.cli.answer import Answer
from releasebuild.cli.catalogue import description_of, registry_for
from releasebuild.plugins.code import BUILT_IN
from releasebuild.plugins.rules import ProvidedRule, all_rules
from releasebuild.spec.schema import summary

EXAMPLE = "releasebuild rules no-license"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="the name in brackets at the end of a message")


def run(args: argparse.Namespace) -> Answer:
    by_name = defaultdict(list)  # two steps may each have a rule of one name
    for provided in all_rules(registry_for(args)):
        by_name[provided.rule.name].append(provided)
    fields = {name: _as_json(same) for name, same in sorted(by_name.items())}
    if args.name is None:
        rules = [provided.rule for name in fields for provided in by_name[name]]
        rows = [(rule.name, rule.severity, ", ".join(rule.gates()), summary(rule)) for rule in rules]
        return Answer({"rules": fields}, columns(rows))
    if (name := args.name.strip("[]")) not in by_name:
        hint = suggest(name, by_name, None) or "list them with: releasebuild rules"
        raise InvalidError(Message(f"there is no rule {name}", hint=hint))
    lines = [line for provided in by_name[name] for line in ("", *_explanation(provided))]
    return Answer({"rules": {name: fields[name]}}, lines[1:])


def _explanation(provided: ProvidedRule) -> Iterator[str]:
    rule, code = provided
    yield f"{rule.name} ({rule.severity} of {' and '.join(rule.gates())}, {code.origin})"
    yield from description_of(rule).splitlines()
    if rule.hint:
        yield f"to fix it: {rule.hint}"
    yield f'to accept it: add ignore = ["{rule.name}"] to the step'
    if rule.severity == "warning" and rule.since != RULESETS[0]:
        yield f'in the steps of earlier versions, it is only a note unless the spec has ruleset = "{rule.since}"'
    if code.origin != BUILT_IN:
        yield f'to run it: add rules = ["{rule.name}"] to the step'


def _as_json(same: Sequence[ProvidedRule]) -> dict[str, Any]:
    rules = [provided.rule for provided in same]
    return {
        "gates": sorted({gate for rule in rules for gate in rule.gates()}),
        "severity": rules[0].severity,
        "since": min(rule.since for rule in rules),
        "description": "\n\n".join(dict.fromkeys(map(description_of, rules))),
        "hint": rules[0].hint,
        "origin": same[0].code.origin,
    }
