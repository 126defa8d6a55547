"""Finds the rule behind a name: built-in, local or installed."""

import inspect
from collections.abc import Iterator
from typing import NamedTuple

from releasebuild.api.errors import InvalidError, Message
from releasebuild.api.rules import RULESETS, Rule
from releasebuild.checks.catalogue import built_in_rules
from releasebuild.plugins.code import BUILT_IN, Code
from releasebuild.plugins.registry import Fault, Registry, classes_of, importing, origin_of


class ProvidedRule(NamedTuple):
    rule: type[Rule]
    code: Code


def all_rules(registry: Registry) -> list[ProvidedRule]:
    return [*(ProvidedRule(rule, Code(BUILT_IN, "", "")) for rule in built_in_rules()), *plugin_rules(registry)]


def find_rule(registry: Registry, name: str) -> ProvidedRule | None:
    """A plugin's rule. An installed one is found by an entry point of its name."""
    claims = [each for each in plugin_rules(registry, name) if each.rule.name == name]
    origins = [each.code.origin for each in claims]
    if len(claims) == 1 and any(rule.name == name for gate in claims[0].rule.gates() for rule in built_in_rules(gate)):
        origins.append(BUILT_IN)
    if len(origins) > 1:
        message = f"the rule name {name} is taken by more than one plugin: {', '.join(origins)}"
        raise InvalidError(Message(message, hint="give one of them another `name`, or remove it"))
    return next(iter(claims), None)


def plugin_rules(registry: Registry, entry_point: str | None = None) -> Iterator[ProvidedRule]:
    for code in registry.local_plugins:
        yield from _rules_of(code.load(), code)
    for point in registry.entry_points(entry_point):
        with importing(origin_of(point)):
            plugin, code = point.load(), Code.installed(origin_of(point), point.module)
        yield from (each for each in _rules_of(plugin, code) if each.rule.name == point.name)


def _rules_of(plugin: object, code: Code) -> list[ProvidedRule]:
    return [ProvidedRule(rule, code) for rule in classes_of(plugin, code.origin, Rule, _fault_of)]


def _fault_of(rule: type[Rule]) -> Fault | None:
    if not isinstance(getattr(rule, "gate", None), str | tuple | list):
        return "with no gate", 'add `gate = "release-check"` to the class, or "model-check" or "data-check"'
    if inspect.isabstract(rule):
        return "with no check method", "add `def check(self, release)` to the class"
    if rule.severity not in ("error", "warning", "note"):
        return f"whose severity is {rule.severity!r}", 'set `severity` to "error" or "warning"'
    if rule.since not in RULESETS:
        return f"whose since is {rule.since!r}", "leave it out: it is for built-in rules"
    if "<locals>" in rule.__qualname__:
        return "that another process cannot import", "define it at the top level of its module"
    return None
