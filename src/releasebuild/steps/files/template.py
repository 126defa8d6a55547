"""The `template` step."""

from collections.abc import Mapping
from typing import Any

import releasebuild.api as rb

LANGUAGES = {".json": "JSON", ".toml": "TOML", ".yaml": "YAML", ".yml": "YAML"}
KNOWN_SUFFIXES = f"names end in {', '.join(LANGUAGES)}"
_FILE = {"type": "string", "minLength": 1, "format": "file"}


class Template(rb.Step):
    """Write a card or any other text from a Jinja template, with values, data files and the inputs' digests."""

    name = "template"
    produces = "file"
    revision = 2
    needs_inputs = False
    options: Mapping[str, Any] = {
        "required": ["template"],
        "properties": {
            "template": {**_FILE, "description": "The Jinja file."},
            "values": {
                "type": "object",
                "default": {},
                "description": 'Names that the template sees, such as { version = "${version}" }.',
            },
            "data": {
                "type": "object",
                "additionalProperties": _FILE,
                "default": {},
                "description": 'JSON, TOML or YAML files that it sees by name, such as { scores = "eval.json" }.',
            },
        },
    }

    def configure(self, setup: rb.Setup) -> None:
        values, data = setup.options["values"], setup.options["data"]
        for option in ("values", "data"):
            if "files" in setup.options[option]:
                raise rb.OptionError(option, "cannot have the name files, which stands for the step's inputs")
        for name, path in data.items():
            if name in values:
                raise rb.OptionError("data", f"has the name {name}, which values has too", hint="rename one of them")
            # What `@step` or a name under [paths] stands for is known only when the step runs.
            if not (path.startswith("@") or path.endswith("}") or path.lower().endswith(tuple(LANGUAGES))):
                raise rb.OptionError("data", f"cannot read {path}", hint=KNOWN_SUFFIXES)

    def run(self, ctx: rb.Context) -> None:
        from releasebuild.steps.files.templating.rendering import render

        render(ctx)


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return [Template]
