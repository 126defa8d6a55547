"""Finds the built-in rules, importing only those that are asked for."""

import os
from functools import cache
from importlib import import_module
from types import ModuleType

import releasebuild.api as rb


@cache
def built_in_rules(gate: str | None = None) -> list[type[rb.Rule]]:
    """The rules of one step, or else of all."""
    return [
        rule
        for package in _packages()
        if gate is None or gate in package.GATES
        for family in package.FAMILIES
        for rule in rules_in(import_module(f"{package.__name__}.{family}"))
        if gate is None or gate in rule.gates()
    ]


def rules_in(module: ModuleType) -> list[type[rb.Rule]]:
    """Those that a module defines, in its order. A class with no name of its own is only a base of others."""
    classes = [each for each in vars(module).values() if isinstance(each, type) and each.__module__ == module.__name__]
    return [each for each in classes if issubclass(each, rb.Rule) and "name" in vars(each)]


def _packages() -> list[ModuleType]:
    here = os.path.dirname(__file__)
    names = (name for name in sorted(os.listdir(here)) if os.path.isfile(os.path.join(here, name, "__init__.py")))
    return [import_module(f"{__package__}.{name}") for name in names]
