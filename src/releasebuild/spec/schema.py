"""The shape of a spec, as JSON Schema: the parts that loading checks, and the whole that editors complete from."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from releasebuild.api.rules import RULESETS, Rule
from releasebuild.api.step import Step
from releasebuild.formats.text.json_schema import PLAIN, Keys, Schema, rewrite


def _text(description: str) -> dict[str, Any]:
    return {"type": "string", "minLength": 1, "description": description}


def _texts(description: str) -> dict[str, Any]:
    return {"type": ["string", "array"], "minLength": 1, "items": _ITEM, "description": description}


def _table(properties: Mapping[str, Any], **more: Any) -> dict[str, Any]:
    return {"type": "object", "properties": dict(properties), "additionalProperties": False, **more}


_ITEM = {"type": "string", "minLength": 1}
_VARIABLE = r"\$\{"
_VALUE = {"type": ["string", "integer"]}

_STEP = {
    "uses": _text("The kind of step."),
    "inputs": _texts("Files, folders, globs, and @names of inputs or steps."),
    "exclude": _texts("Names to leave out of the inputs, as in .gitignore."),
    "output": _text("The file or folder that the step writes."),
    "needs": _texts("Steps that must succeed first."),
    "description": {"type": "string", "description": "What the step is for."},
}

_INPUT_SET = _table(
    {
        "root": _text("The folder that the entries, and the files' names, are relative to."),
        "include": _texts("Entries that must match."),
        "optional": _texts("Entries that may match nothing."),
        "exclude": _texts("Names to leave out, as in .gitignore."),
        "hidden": {"type": "boolean", "description": "Take dot files and dot folders too."},
    },
    type=["string", "array", "object"],
    minLength=1,
    items=_ITEM,
)

_TARGET = _table(
    {
        "folder": _text("The folder to send. A step writes its SHA256SUMS."),
        "to": _text("A folder, s3://bucket/prefix, hf://owner/name or hf://datasets/owner/name."),
        "tag": _text("The tag of a Hub repository. The default is v${version}, if there is a version."),
        "message": _text("The message of the commit on the Hub."),
        "private": {"type": "boolean", "default": True, "description": "For a repository that it creates."},
    },
    required=["folder", "to"],
)


def outline(step: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The schema of a spec whose steps each follow `step`: by default, any options at all."""
    step = step or {"type": "object", "properties": _STEP, "required": ["uses"]}
    return _table(
        {
            "ruleset": {
                "type": "string",
                "enum": list(RULESETS),
                "default": RULESETS[0],
                "description": "Which warnings count. Those of a later version are only notes.",
            },
            "plugins": _texts("Local plugins: Python files or package folders."),
            "release": _table({"name": _text("Available as ${name}."), "version": _text("Available as ${version}.")}),
            "vars": {
                "type": "object",
                "description": "Text for ${...}, which --set overrides.",
                "additionalProperties": _VALUE,
            },
            "paths": {
                "type": "object",
                "description": "Folders that differ between machines, for ${...}. The lock never holds their values.",
                "additionalProperties": {"type": "string"},
            },
            "matrix": {
                "type": "object",
                "description": "Lists of values. A step or target that uses one as ${...} has an instance for each.",
                "additionalProperties": {"type": ["array", "string", "integer"], "minItems": 1, "items": _VALUE},
            },
            "inputs": {"type": "object", "description": "Named sets of files.", "additionalProperties": _INPUT_SET},
            "steps": {"type": "object", "minProperties": 1, "additionalProperties": step},
            "publish": {"type": "object", "description": "Where `publish` sends it.", "additionalProperties": _TARGET},
        },
        required=["steps"],
    )


def options_schema(step: Step | type[Step]) -> dict[str, Any]:
    """A step's options, closed to unknown keys."""
    return {"properties": {}, "additionalProperties": False, **step.options, "type": "object"}


def with_findings(step: type[Step], rules: Iterable[type[Rule]]) -> dict[str, Any]:
    """A step's options, with the names that `ignore` takes. Loading leaves those to the step, to import less."""
    names = sorted({rule.name for rule in rules if step.name in rule.gates()})

    def spell_out(meta: Schema, schema: Any, keys: Keys) -> Any:
        is_finding = isinstance(schema, Mapping) and schema.get("format") == "finding"
        return {"type": "string", "enum": names} if is_finding else schema

    options: dict[str, Any] = rewrite(PLAIN, options_schema(step), spell_out)
    return options


def for_editors(steps: Iterable[type[Step]], rules: Collection[type[Rule]]) -> dict[str, Any]:
    """The schema of a spec that may use these steps and rules."""
    by_name = {step.name: step for step in steps}
    branches = []
    for name, step in sorted(by_name.items()):
        options = rewrite(PLAIN, with_findings(step, rules), _as_typed)
        options["properties"] = {**dict.fromkeys(_STEP, True), **options["properties"]}
        # With an $id of its own, a `$ref` in the options still starts from them.
        then = {"$id": f"step-{name}", "description": summary(step), **options}
        branches.append({"if": {"properties": {"uses": {"const": name}}, "required": ["uses"]}, "then": then})
    keys = {**_STEP, "uses": {**_STEP["uses"], "enum": sorted(by_name)}}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "releasebuild spec",
        **outline({"type": "object", "properties": keys, "required": ["uses"], "allOf": branches}),
    }


def summary(step_or_rule: type) -> str:
    return (step_or_rule.__doc__ or "").strip().partition("\n")[0]


def _as_typed(meta: Schema, schema: Any, keys: Keys) -> Any:
    """Widen an option's schema to what loading accepts: a string for a list or a size, and `${name}` for any value."""
    if meta is not PLAIN or not isinstance(schema, Mapping) or "anyOf" in keys:
        return schema
    typed = dict(schema)
    if schema.get("format") in ("file", "files", "size", "pattern") and typed.pop("format") == "size":
        typed["type"] = ["number", "string"]
    if schema.get("type") == "array":
        typed["type"] = ["array", "string"]
    if "anyOf" not in schema and (narrow := {key: typed.pop(key) for key in ("enum", "pattern") if key in schema}):
        typed["anyOf"] = [narrow, {"type": "string", "pattern": _VARIABLE}]
    if typed.get("type") in ("integer", "number", "boolean"):
        typed |= {"type": [typed["type"], "string"], "pattern": _VARIABLE}
    return typed
