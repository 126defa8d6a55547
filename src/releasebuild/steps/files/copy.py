"""The `copy` step."""

from collections.abc import Mapping, Sequence
from typing import Any

import releasebuild.api as rb
from releasebuild.api.wording import listing, suggest
from releasebuild.formats.errors import FormatError
from releasebuild.formats.listings.names import inner_name, refuse_clashes


class Copy(rb.Step):
    """Copy the inputs into a folder, under their names."""

    name = "copy"
    produces = "folder"
    unique_names = True
    options: Mapping[str, Any] = {
        "properties": {
            "rename": {
                "type": "object",
                "additionalProperties": {"type": "string"},
                "default": {},
                "description": "A table from an input's name to the name of its copy.",
            },
        },
    }

    def configure(self, setup: rb.Setup) -> None:
        for name in setup.options["rename"].values():
            if name.endswith("/"):
                raise rb.OptionError("rename", f"gives {name}, a folder", hint="give the file's whole new name")
            try:
                inner_name(name)
            except FormatError as error:
                raise rb.OptionError("rename", f"has a bad new name: {error}") from None

    def run(self, ctx: rb.Context) -> None:
        names = _new_names([file.name for file in ctx.inputs], ctx.options["rename"])
        ctx.output.reserve(sum(file.size for file in ctx.inputs if not file.absent))
        items = ({"file": file, "name": names[file.name], "executable": file.executable} for file in ctx.inputs)
        for _ in ctx.map(_copy_file, items):
            pass


def _new_names(names: Sequence[str], rename: Mapping[str, str]) -> dict[str, str]:
    if unknown := sorted(rename.keys() - set(names)):
        hint = suggest(unknown[0], names, "the inputs are named")
        raise rb.StepError(f"rename lists {listing(unknown)}, but no input is named so", hint=hint)
    new_names = {name: inner_name(rename[name]) if name in rename else name for name in names}
    try:
        refuse_clashes(new_names.values())
    except FormatError as error:
        raise rb.StepError(str(error), hint="give one of them another name with rename") from None
    return new_names


def _copy_file(task: rb.Task, item: Mapping[str, Any]) -> None:
    task.output.copy(item["file"], item["name"])


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return [Copy]
