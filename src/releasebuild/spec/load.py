"""From a file to a `Spec`, or to all of its mistakes."""

import os
import re
from collections.abc import Mapping
from typing import Any

from releasebuild.api.errors import InvalidError
from releasebuild.formats.text.json_schema import Keys, as_list
from releasebuild.plugins.registry import Registry
from releasebuild.spec import collisions, schema
from releasebuild.spec.entries import EntryReader
from releasebuild.spec.matrix import Matrix
from releasebuild.spec.model import NAME, NAME_HINT, Spec, SpecFile, StepSpec, Target, declared_name, tidy
from releasebuild.spec.source import SpecText
from releasebuild.spec.step import StepReader
from releasebuild.spec.validation import validate
from releasebuild.spec.variables import Variables

DEFAULT_SPEC = "release.toml"

# A misshapen variable, set or step stays declared, so that its uses are not reported as well.
_STAND_INS: dict[str, Any] = {"release": "?", "vars": "?", "paths": "?", "matrix": [], "inputs": [], "steps": {}}
_INSTANCE_HINT = "use the variable inside the table: each value of a name under [matrix] then gets an instance"


def load_spec(path: str | os.PathLike[str], overrides: Mapping[str, str] | None = None) -> Spec:
    source = SpecText(SpecFile.at(path))
    if not validate(source, (), schema.outline(), source.document):
        _drop_misshapen(source.document, source.faulty_keys)
    _check_names(source)
    matrix = Matrix(source)
    variables = Variables.read(source, overrides or {}, matrix.values)
    problems = source.problem_count
    registry = _registry(source, variables)
    steps = _steps(source, variables, matrix, registry, plugins_loaded=source.problem_count == problems)
    release = variables.release()
    targets = matrix.instances("publish", lambda name, binding: _target(name, variables.bound(binding)))
    collisions.check_outputs(source, steps, matrix)
    collisions.check_targets(source, targets, matrix)
    source.raise_problems()
    return Spec(source.file, source.schema_file, release, steps, tuple(registry.local_plugins), targets)


def load_registry(path: str | os.PathLike[str], overrides: Mapping[str, str]) -> Registry:
    """The plugins that a spec could use, even while the rest of it is still wrong."""
    source = SpecText(SpecFile.at(path))
    needed = ("plugins", "release", "vars", "paths", "matrix")
    source.document = {key: source.document[key] for key in needed if key in source.document}
    if not validate(source, (), {**schema.outline(), "required": []}, source.document):
        source.raise_problems()
    registry = _registry(source, Variables.read(source, overrides, Matrix(source).values))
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


def _check_names(source: SpecText) -> None:
    for section in ("paths", "matrix", "inputs", "steps", "publish"):
        for name in source.document.get(section, {}):
            if not NAME.fullmatch(name):
                hint = _INSTANCE_HINT if section in ("steps", "publish") and "${" in name else NAME_HINT
                source.problem((section, name), "is not a valid name", hint)
    for name in source.document.get("inputs", {}).keys() & source.document.get("steps", {}).keys():
        source.problem(("steps", name), f"has the name of an input, so @{name} could be either", "rename one")


def _registry(source: SpecText, variables: Variables) -> Registry:
    registry = Registry()
    typed = as_list(source.document.get("plugins", []))
    try:
        for path in dict.fromkeys(tidy(variables.expand(text, ("plugins",), paths="start")) for text in typed):
            registry.add_local(source.file.locate(path), path)
        for name in registry.local_steps:
            registry.find(name)  # a name that is taken is a mistake even if no step uses it
    except InvalidError as error:
        source.add(*error.messages, at=("plugins",))
    return registry


def _steps(
    source: SpecText, variables: Variables, matrix: Matrix, registry: Registry, *, plugins_loaded: bool
) -> dict[str, StepSpec]:
    entries = EntryReader(source, variables)
    entries.check_sets({name: values[0] for name, values in matrix.values.items()})
    reader = StepReader(source, variables, entries, registry, plugins_loaded, {})
    return matrix.linked(matrix.instances("steps", lambda name, binding: reader.bound(binding).read(name)))


def _target(name: str, variables: Variables) -> Target | None:
    """Whether a store knows its URL shows only when it is published, so that a build needs none of their extras."""
    source, keys = variables.source, ("publish", declared_name(name))
    table = source.document["publish"].get(keys[1], {})
    texts = {key: variables.expand_path(table[key], (*keys, key)) for key in ("folder", "to") if key in table}
    texts |= {key: variables.expand(table[key], (*keys, key)) for key in ("tag", "message") if key in table}
    for key, text in texts.items():
        if not text:
            source.problem((*keys, key), "is empty once its variables are replaced")
        elif text.partition("/")[0] == "~":
            source.problem((*keys, key), "starts with ~, which is not expanded", "name the folder under [paths]")
    if slip := re.match(r"(?i)(s3|hf|gs|https?|file)(:(?!//)|//)/*", texts.get("to", "")):
        source.problem((*keys, "to"), "would be a local folder", f"start it with {slip[1]}://, or with ./")
    if "folder" not in texts or "to" not in texts:
        return None
    to = texts["to"] if "://" in texts["to"] else tidy(texts["to"])
    private = table.get("private", True)
    return Target(name, tidy(texts["folder"]), to, texts.get("tag"), private, source.line(keys), texts.get("message"))
