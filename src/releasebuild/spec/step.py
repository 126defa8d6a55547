"""From one `[steps.<name>]` table to a `StepSpec`."""

from __future__ import annotations

import datetime
import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from releasebuild.api.errors import InvalidError, OptionError, ReleaseError
from releasebuild.api.pins import without_secrets
from releasebuild.api.rules import RULESETS, Rule
from releasebuild.api.sizes import parse_size
from releasebuild.api.step import Setup, Step
from releasebuild.api.wording import suggest
from releasebuild.formats.text.json_schema import Keys, Schema, as_list, as_table, rewrite
from releasebuild.plugins.code import RuleCode
from releasebuild.plugins.registry import RESERVED_KEYS, STEP_KEYS, Provided, Registry, importing
from releasebuild.spec.entries import EntryReader, path_entry
from releasebuild.spec.model import InputEntry, StepSpec, declared_name, tidy
from releasebuild.spec.schema import options_schema
from releasebuild.spec.source import SpecText
from releasebuild.spec.validation import validate
from releasebuild.spec.variables import Variables, escape, filled_in, is_reference

_FILE_FORMATS = ("file", "files")


class _OptionReader:
    """The passes from a step's options as typed to its effective options. Each is made by `json_schema.rewrite`."""

    def __init__(self, source: SpecText, variables: Variables) -> None:
        self._source = source
        self._variables = variables
        self.files: dict[Keys, tuple[str, str]] = {}
        """The values whose format is `file` or `files`, each with its format."""
        self.has_urls = False

    def expand(self, schema: Schema, value: Any, keys: Keys) -> Any:
        """The value to validate: JSON data, with variables replaced and a string made what it stands for."""
        if isinstance(value, str):
            if "array" in (types := as_list(schema.get("type"))) and "string" not in types:
                return [value]
            paths = "start" if schema.get("format") in _FILE_FORMATS else schema.get("x-paths")
            text = self._variables.expand(value, keys, pattern=schema.get("format") == "pattern", paths=paths)
            if schema.get("format") == "remote":
                self.has_urls = True
                self._variables.keep_secret(value, text)
            is_typed = "type" in schema and "string" not in types
            value = _number_or_switch(text) if is_typed and is_reference(value) else text
        if isinstance(value, dict):
            return {self._variables.expand(key, (*keys, key)): item for key, item in value.items()}
        if isinstance(value, float) and not math.isfinite(value):
            self._source.problem(keys, f"must be finite, not {value}")
        return value.isoformat() if isinstance(value, datetime.date | datetime.time) else value

    def complete(self, schema: Schema, value: Any, keys: Keys) -> Any:
        """The expanded value with its defaults filled in and its sizes in bytes."""
        if schema.get("format") == "size" and value is not None:
            try:
                return parse_size(value)
            except ValueError:
                hint = 'write bytes, or a string like "5GB" or "512MiB"'
                self._source.problem(keys, f"is not a size: {value!r}", hint)
        elif schema.get("format") in _FILE_FORMATS and isinstance(value, str):
            self.files[keys] = value, schema["format"]
        elif isinstance(value, dict):
            absent = {key: as_table(part) for key, part in schema.get("properties", {}).items() if key not in value}
            return value | {key: part["default"] for key, part in absent.items() if "default" in part}
        return value

    def hide_secrets(self, schema: Schema, value: Any, keys: Keys) -> Any:
        """The complete value as the lock may have it."""
        return without_secrets(value) if schema.get("format") == "remote" and isinstance(value, str) else value

    def localise(self, schema: Schema, value: Any, keys: Keys) -> Any:
        """The complete value with this machine's paths."""
        return filled_in(value, self._source.file.paths) if "x-paths" in schema and isinstance(value, str) else value


def _number_or_switch(text: str) -> Any:
    """Any other text stays as it is, for validation to report."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    return value if isinstance(value, int | float) else text


class _Setup(Setup):
    def __init__(self, options: Mapping[str, Any], output: str | None, source: SpecText, registry: Registry) -> None:
        self.options = options
        self.output = output
        self.paths = source.file.paths
        self.tracked: list[InputEntry] = []
        self.rules: dict[str, RuleCode] = {}
        self.implied: dict[str, Any] = {}
        """What else decides the step's result. It is recorded with the options."""
        self._ruleset = source.document.get("ruleset", RULESETS[0])
        self._registry = registry

    def track(self, entry: str) -> None:
        self.tracked.append(path_entry(entry, entry))

    def track_if_file(self, path: str) -> None:
        if path:
            self.tracked.append(path_entry(path, escape(path), optional=True, file_only=True))

    def track_rule(self, name: str) -> type[Rule]:
        from releasebuild.plugins.rules import find_rule, plugin_rules

        if (provided := find_rule(self._registry, name)) is None:
            hint = suggest(name, (each.rule.name for each in plugin_rules(self._registry)), None)
            hint = hint or "list its file under `plugins`, or install it; built-in rules always run"
            raise OptionError("rules", f"names {name}, which no plugin supplies", hint=hint)
        rule, code = provided
        self.rules[name] = RuleCode(code, rule.__module__, rule.__qualname__)
        self.implied.setdefault("rules_code", {})[name] = code.identity
        return rule

    def track_ruleset(self) -> None:
        if self._ruleset != RULESETS[0]:
            self.implied["ruleset"] = self._ruleset


class _Options(NamedTuple):
    recorded: dict[str, Any]
    local: dict[str, Any]
    files: dict[Keys, InputEntry]


class StepReader(NamedTuple):
    source: SpecText
    variables: Variables
    entries: EntryReader
    registry: Registry
    plugins_loaded: bool
    """False after a local plugin has failed, which explains any step that is then unknown."""
    defaults: dict[type[Step], dict[str, Any]]
    """Of each kind of step that has been read."""

    def bound(self, binding: Mapping[str, str]) -> StepReader:
        """The reader for an instance."""
        if not binding:
            return self
        return self._replace(variables=self.variables.bound(binding), entries=self.entries.bound(binding))

    def read(self, name: str) -> StepSpec | None:
        """The step, or None if its mistakes leave too little of it."""
        keys: Keys = ("steps", declared_name(name))
        table = self.source.document["steps"].get(keys[1], {})
        inputs = self.entries.read(table.get("inputs", []), (*keys, "inputs"))
        needs = self._needs(table.get("needs", []), (*keys, "needs"))
        output = self.variables.expand_path(table["output"], (*keys, "output")) if "output" in table else None
        description = self._text(table, keys, "description")
        provided = self._find(self._text(table, keys, "uses"), (*keys, "uses"))
        if provided is None:
            return None
        if provided.step.needs_inputs and not table.get("inputs"):
            self.source.problem((*keys, "inputs"), f"is required by {provided.step.name}")
        inputs = self.entries.excluding(
            inputs, table.get("exclude", []), (*keys, "exclude"), hidden=provided.step.hidden_files
        )
        problems = self.source.problem_count
        options = self._options(provided, table, keys)
        setup = _Setup(options.recorded, output, self.source, self.registry)
        if self.source.problem_count > problems:  # `configure` may rely on valid options
            if provided.step.produces is not None:
                self._check_output(provided.step, output, (*keys, "output"))
            return None
        step = self._configure(provided, setup, keys)
        if step is None or not self._check_output(step, output, (*keys, "output")):
            return None
        return StepSpec(
            name=name,
            step=step,
            code=provided.code._replace(rules=tuple(setup.rules.values())),
            options=options.recorded | setup.implied,
            local_options=options.local | setup.implied,
            defaults=self.defaults[provided.step],
            entries=tuple(inputs),
            tracked=tuple(dict.fromkeys([*options.files.values(), *setup.tracked])),
            file_options=options.files,
            output=None if output is None else tidy(output),
            needs=needs,
            description=description,
            line=self.source.line(keys),
        )

    def _text(self, table: Mapping[str, Any], keys: Keys, key: str) -> str | None:
        return self.variables.expand(table[key], (*keys, key)) if key in table else None

    def _needs(self, typed: str | list[str], keys: Keys) -> tuple[str, ...]:
        names = [self.variables.expand(text, keys).removeprefix("@") for text in as_list(typed)]
        steps = self.source.document["steps"]
        for name in names:
            if declared_name(name) not in steps:
                self.source.problem(keys, f"names {name}, which is not a step", self.source.suggest(name, steps))
        return tuple(names)

    def _find(self, uses: str | None, keys: Keys) -> Provided | None:
        if uses is None:
            return None
        try:
            provided = self.registry.find(uses)
        except InvalidError as error:
            self.source.add(*error.messages, at=keys)
            return None
        if provided is None and self.plugins_loaded:
            hint = suggest(uses, self.registry.names(), "list its file under `plugins`, install it, or choose from")
            self.source.problem(keys, f"names {uses}, which no plugin supplies", hint)
        return provided

    def _options(self, provided: Provided, table: Mapping[str, Any], keys: Keys) -> _Options:
        for key in RESERVED_KEYS:
            if key in table:
                hint = "did you mean output?" if key == "outputs" else "remove it"
                self.source.problem((*keys, key), "is reserved, and has no meaning yet", hint)
        schema = options_schema(provided.step)
        not_options = {*STEP_KEYS, *RESERVED_KEYS}.difference(schema["properties"])
        typed = {key: value for key, value in table.items() if key not in not_options}
        reader = _OptionReader(self.source, self.variables)
        with importing(provided.code.origin, "has an options schema that cannot be applied"):
            before = len(self.source.faulty_keys)
            options = rewrite(schema, typed, reader.expand, keys)
            noun, reported = f"an option of {provided.step.name}", self.source.faulty_keys[before:]
            validate(self.source, keys, schema, options, unknown=noun, neighbours=STEP_KEYS, reported=reported)
            options = dict(sorted(rewrite(schema, options, reader.complete, keys).items()))
            local = rewrite(schema, options, reader.localise) if self.source.file.paths else options
            if reader.has_urls:
                options = rewrite(schema, options, reader.hide_secrets)
            if provided.step not in self.defaults:
                complete = _OptionReader(self.source, self.variables).complete
                self.defaults[provided.step] = rewrite(schema, {}, complete, keys)
        files = {
            at[len(keys) :]: entry
            for at, (path, kind) in reader.files.items()
            for entry in self.entries.for_option(path, at, one_file=kind == "file")
        }
        return _Options(options, local, files)

    def _configure(self, provided: Provided, setup: Setup, keys: Keys) -> Step | None:
        with importing(provided.code.origin, "fails in configure"):
            step = provided.step()
            try:
                step.configure(setup)
            except OptionError as error:
                self.source.problem((*keys, *error.key.split(".")), error.message, error.hint)
            except ReleaseError as error:
                self.source.add(*error.messages, at=keys)
            else:
                return step
        return None

    def _check_output(self, step: Step | type[Step], output: str | None, keys: Keys) -> bool:
        if step.produces is None and output is not None:
            self.source.problem(keys, f"is not allowed: {step.name} writes nothing", "remove it")
        elif step.produces is not None and not output:
            self.source.problem(keys, f"is required: {step.name} writes a {step.produces}")
        elif output and output.startswith("~/"):
            self.source.problem(keys, "starts with ~, which is not expanded", "write the whole path")
        elif step.produces == "file" and output and output.rpartition("/")[2] in ("", ".", ".."):
            self.source.problem(keys, f"names a folder, but {step.name} writes one file", "add the file's name")
        else:
            return True
        return False
