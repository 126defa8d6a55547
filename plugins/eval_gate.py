"""A gate that stops a release whose evaluation falls short."""

import json
from collections.abc import Mapping
from typing import Any

import releasebuild as rb


class EvalGate(rb.Step):
    """Fail unless a metric reaches a minimum."""

    name = "eval-gate"
    produces = None  # or "file", "folder"
    options: Mapping[str, Any] = {
        "properties": {
            "metric": {"type": "string", "description": "A key in each JSON input, or a dotted path of keys."},
            "minimum": {"type": "number", "description": "The lowest value that passes."},
        },
        "required": ["metric", "minimum"],
    }

    def run(self, ctx: rb.Context) -> None:
        metric, minimum = ctx.options["metric"], ctx.options["minimum"]
        for file in ctx.inputs:
            value = read_metric(file, metric)
            if ctx.check(value >= minimum, f"{metric} is {value}, but must be at least {minimum}", file=file):
                ctx.info(f"{file.name}: {metric} is {value}")


def read_metric(file: rb.InputFile, metric: str) -> float:
    try:
        value = json.loads(file.path.read_bytes())
    except ValueError as error:
        raise rb.StepError(f"is not valid JSON: {error}", file=file) from None
    for key in [metric] if isinstance(value, dict) and metric in value else metric.split("."):
        if not isinstance(value, dict) or key not in value:
            raise rb.StepError(f"has no metric {metric}", file=file)
        value = value[key]
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise rb.StepError(f"{metric} is not a number", file=file)
    return value


@rb.hookimpl
def releasebuild_steps() -> list[type[rb.Step]]:
    return [EvalGate]
