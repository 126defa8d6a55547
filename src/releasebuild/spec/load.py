"""From a file to a `Spec`, or to all of its mistakes."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

from releasebuild.api.errors import InvalidError
from releasebuild.formats.text.json_schema import Keys, as_list
from releasebuild.plugins.registry import Registry
from releasebuild.spec import schema
from releasebuild.spec.entries import EntryReader
from releasebuild.spec.model import Spec, SpecFile, StepSpec, tidy
from releasebuild.spec.source import Source
from releasebuild.spec.step import StepReader
from releasebuild.spec.validation import validate
from releasebuild.spec.variables import Variables

DEFAULT_SPEC = "release.toml"


def load_spec(path: str | os.PathLike[str], overrides: Mapping[str, str] | None = None) -> Spec:
    source = Source(SpecFile.at(path))
    if not validate(source, (), schema.outline(), source.document):
        _drop_misshapen(source.document, source.faulty_keys)
    variables = _variables(source, overrides or {})
    release = variables.release()
    problems = source.problem_count
    registry = _registry(source, variables)
    plugins_loaded = source.problem_count == problems
    sets, tables = source.document.get("inputs", {}), source.document.get("steps", {})
    _check_names(source, sets, tables)
    reader = StepReader(
        source, variables, EntryReader(source, variables, sets, tables), registry, tables, plugins_loaded
    )
    steps = {name: step for name, table in tables.items() if (step := reader.read(name, table))}
    _check_outputs(source, steps)
    source.raise_problems()
    return Spec(source.file, source.schema_file, release, steps, tuple(registry.local_plugins))


def load_registry(path: str | os.PathLike[str], overrides: Mapping[str, str]) -> Registry:
    """The plugins that a spec could use, even while the rest of it is still wrong."""
    source = Source(SpecFile.at(path))
    source.document = {key: source.document[key] for key in ("plugins", "release", "vars") if key in source.document}
    if not validate(source, (), {**schema.outline(), "required": []}, source.document):
        source.raise_problems()
    registry = _registry(source, _variables(source, overrides))
    source.raise_problems()
    return registry


def _drop_misshapen(document: dict[str, Any], misshapen: list[Keys]) -> None:
    """Replace each reported value by a harmless one, so that the rest can be read for its own mistakes."""
    for keys in misshapen:
        *above, key = [key for key in keys if isinstance(key, str)]
        table = document
        for name in above:
            table = table.get(name, {}) if isinstance(table, dict) else {}
        if not isinstance(table, dict) or key not in table:
            continue
        if len(above) == 1 and above[0] in _STAND_INS:
            table[key] = _STAND_INS[above[0]]
        else:
            del table[key]


# A misshapen variable, set or step stays declared, so that its uses are not reported as well.
_STAND_INS: dict[str, Any] = {"release": "?", "vars": "?", "inputs": [], "steps": {}}


def _variables(source: Source, overrides: Mapping[str, str]) -> Variables:
    typed: dict[Keys, str] = {
        (section, name): str(value)
        for section in ("vars", "release")
        for name, value in source.document.get(section, {}).items()
    }
    return Variables(source, typed, overrides)


def _registry(source: Source, variables: Variables) -> Registry:
    registry = Registry()
    typed = as_list(source.document.get("plugins", []))
    try:
        for path in dict.fromkeys(tidy(variables.expand(text, ("plugins",))) for text in typed):
            registry.add_local(source.file.root, path)
        for name in registry.local_names():
            registry.find(name)  # a name that is taken is a mistake even if no step uses it
    except InvalidError as error:
        source.add(*error.messages, at=("plugins",))
    return registry


def _check_names(source: Source, sets: Mapping[str, Any], steps: Mapping[str, Any]) -> None:
    for section, names in (("inputs", sets), ("steps", steps)):
        for name in names:
            if not re.fullmatch(r"\w[\w.-]{0,49}", name):
                source.problem((section, name), "is not a valid name", "use up to 50 letters, digits, _, - and .")
    for name in sets.keys() & steps.keys():
        source.problem(("steps", name), f"has the name of an input, so @{name} could be either", "rename one")


def _check_outputs(source: Source, steps: Mapping[str, StepSpec]) -> None:
    def location(path: str) -> str:
        return os.path.normpath(os.path.join(source.file.root, path))

    files: dict[str, str] = {}
    for step in steps.values():
        if step.output is not None and step.step.produces == "file":
            files.setdefault(location(step.output), step.name)
    for step in steps.values():
        if step.output is None:
            continue
        keys, target = ("steps", step.name, "output"), location(step.output)
        if target in (source.file.location, source.file.lock) or "/.releasebuild" in f"/{step.output}":
            source.problem(keys, f"is {step.output}, which belongs to releasebuild", "choose another path")
        for file, writer in files.items():
            if writer != step.name and f"{target}/".startswith(f"{file}/"):
                source.problem(keys, f"collides with {steps[writer].output}, the file that the step {writer} writes")
        if step.step.produces == "file" and any(location(entry.path) == target for entry in step.entries):
            source.problem(keys, f"is {step.output}, one of the step's own inputs", "sources are never written")
